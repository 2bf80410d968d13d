"""Removes control entries that have done their work, so that they do not pile up."""

from bisect import bisect_left

from confluent_kafka.admin import AdminClient

from kafka_retry.core.control import BREAKERS, CHANGE, FENCES, SUPERSEDE, Control, Key
from kafka_retry.kafka import groups
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.kafka.publisher import Publisher, publish_all
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import remove
from kafka_retry.wire.records import cancellation, writes_for
from kafka_retry.worker.unique import Claims

# By then every worker has heard of a fence, and writes no more records that it concerns.
FENCE_MARGIN = 600.0
_CHANGES_KEPT = 1000
_STALE_REPORT = 600.0


def prune(
    admin: AdminClient,
    settings: Settings,
    publisher: Publisher,
    now: float,
    claims: Claims | None = None,
) -> None:
    control = read_control(admin, settings, "workers")
    if claims:
        claims.tidy(control, now)
    spent = _spent_fences(admin, settings, control, now)
    if any(key[0] != SUPERSEDE for key in spent):
        # A dead letter must not outlive its fence, or a replay would bring it back.
        letters = read_dead_letters(admin, settings, "workers")
        closing = (
            write
            for letter in letters
            if (fence := control.canceller(letter.event))
            for event in [cancellation(letter.event, fence, now)]
            for write in (*writes_for(event, settings.topics, now), letter.removal)
        )
        publish_all(publisher, closing)
    changes = sorted(control.all(CHANGE).items(), key=lambda item: item[1].at)
    spent += [(CHANGE, *key) for key, _ in changes[:-_CHANGES_KEPT]]
    reports = control.all(BREAKERS).items()
    spent += [(BREAKERS, *key) for key, entry in reports if entry.at < now - _STALE_REPORT]
    if spent:
        # One that was ordered again in the meantime is new, and stays.
        latest = read_control(admin, settings, "workers")
        same = (k for k in spent if latest.all(k[0]).get(k[1:]) == control.all(k[0])[k[1:]])
        publish_all(publisher, (remove(settings.topics, key) for key in same))


def _spent_fences(
    admin: AdminClient, settings: Settings, control: Control, now: float
) -> list[Key]:
    """Each waiting record meets the fences when it leaves its tier, so it is enough that the
    group has settled everything that was appended by a fence's time."""
    fences = sorted(
        (entry.at + FENCE_MARGIN, (kind, *key))
        for kind in FENCES
        for key, entry in control.all(kind).items()
        if entry.at + FENCE_MARGIN < now
    )
    if not fences:
        return []
    names = groups.partitions_of(admin, settings.topics.work_pattern)
    commits = groups.commits_of(admin, settings.group("workers"), names)
    ends = groups.ends_of(admin, names)

    def still_needed(fence: tuple[float, Key]) -> bool:
        edges = groups.first_after(admin, dict.fromkeys(names, fence[0]), ends)
        return any(commits[name].offset < edges[name] for name in names)

    return [key for _, key in fences[: bisect_left(fences, True, key=still_needed)]]
