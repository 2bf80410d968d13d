"""Removes control entries that have done their work, so that they do not pile up."""

from bisect import bisect_left

from kafka_retry.core.control import BREAKERS, CHANGE, MARKERS, SUPERSEDE, Control, Key
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import read_dead_letters
from kafka_retry.wire.entries import remove
from kafka_retry.wire.records import cancellation, writes_for
from kafka_retry.worker.execute.unique import Claims

# By then every worker has heard of a marker, and writes no more records that it concerns.
MARKER_MARGIN = 600.0
_CHANGES_KEPT = 1000
_STALE_REPORT = 600.0


def prune(cluster: Cluster, now: float, claims: Claims | None = None) -> None:
    settings, control = cluster.settings, read_control(cluster)
    if claims:
        claims.tidy(control, now)
    spent = _spent_markers(cluster, control, now)
    if any(key[0] != SUPERSEDE for key in spent):
        # A dead letter must not outlive its marker, or a replay would bring it back.
        letters = read_dead_letters(cluster)
        closing = (
            write
            for letter in letters
            if (marker := control.canceller(letter.event))
            for event in [cancellation(letter.event, marker, now)]
            for write in (*writes_for(event, settings.topics, now), letter.removal)
        )
        cluster.publish(closing)
    changes = sorted(control.all(CHANGE).items(), key=lambda item: item[1].at)
    spent += [(CHANGE, *key) for key, _ in changes[:-_CHANGES_KEPT]]
    reports = control.all(BREAKERS).items()
    spent += [(BREAKERS, *key) for key, entry in reports if entry.at < now - _STALE_REPORT]
    if spent:
        # One that was ordered again in the meantime is new, and stays.
        latest = read_control(cluster)
        same = (k for k in spent if latest.all(k[0]).get(k[1:]) == control.all(k[0])[k[1:]])
        cluster.publish(remove(settings.topics, key) for key in same)


def _spent_markers(cluster: Cluster, control: Control, now: float) -> list[Key]:
    """Each waiting record meets the markers when it leaves its tier, so it is enough that the
    group has settled everything that was appended by a marker's time."""
    markers = sorted(
        (entry.at + MARKER_MARGIN, (kind, *key))
        for kind in MARKERS
        for key, entry in control.all(kind).items()
        if entry.at + MARKER_MARGIN < now
    )
    if not markers:
        return []
    names = cluster.work_partitions()
    commits = cluster.commits("workers", names)
    ends = cluster.ends(names)

    def still_needed(marker: tuple[float, Key]) -> bool:
        edges = cluster.first_after(dict.fromkeys(names, marker[0]), ends)
        return any(commits[name].offset < edges[name] for name in names)

    return [key for _, key in markers[: bisect_left(markers, True, key=still_needed)]]
