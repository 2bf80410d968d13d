"""Removes control entries that have done their work, so that they do not pile up."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

lazy from sqlalchemy import Engine

from kafka_retry.core.control import (
    BREAKERS,
    CANCELS,
    CHANGE,
    ERASED,
    HOLDING,
    MARKERS,
    SOURCE,
    STOPPED,
    Control,
    Entry,
    Key,
)
from kafka_retry.core.event import RUNNING, Event
from kafka_retry.core.holders import Row
from kafka_retry.core.holds import UNFIT_GRACE
from kafka_retry.core.order import source_id
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.cluster import Cluster
from kafka_retry.kafka.control import read_control
from kafka_retry.kafka.dead_letters import DeadLetter, read_dead_letters
from kafka_retry.wire.entries import remove
from kafka_retry.wire.records import cancellation, writes_for
from kafka_retry.worker.engine.keys import is_cancelled
lazy from kafka_retry.db import blinding, blocked, keys

# By then every worker has heard of a marker, and writes no more records that it concerns.
MARKER_MARGIN = 600.0
_CHANGES_KEPT = 1000
_STALE_REPORT = 600.0
_KEYS_KEPT = 7 * 86400.0
_PART = 1000


def close_cancelled(
    cluster: Cluster, control: Control, handlers: list[Handler], database: Engine | None = None
) -> bool:
    """Remove cancelled dead letters and waiting records, and say so in history.

    False if some must wait for another look.
    """
    if not any(map(control.all, CANCELS)):
        return True
    by_name = {name: handler for handler in handlers for name in handler.names}
    for handler in handlers:
        control.declare(handler.names)

    def cancelled() -> Iterator[tuple[DeadLetter, Entry]]:
        for letter in read_dead_letters(cluster):
            if handler := by_name.get(letter.event["handler"]):
                handler.complete(letter.event, is_new=False)
            if marker := control.canceller(letter.event):
                yield letter, marker

    found, settings = cancelled(), cluster.settings
    while part := list(islice(found, _PART)):
        events = [cancellation(letter.event, marker, cluster.now()) for letter, marker in part]
        cluster.publish(write for event in events for write in writes_for(event, settings, 0))
        cluster.publish(letter.removal for letter, _ in part)  # only now that history has it
    return not database or _drop_waiting(cluster, control, database)


def _drop_waiting(cluster: Cluster, control: Control, database: Engine) -> bool:
    settings, now = cluster.settings, cluster.now()

    def on_record(tasks: list[Event]) -> None:
        events = (cancellation(t, marker, now) for t in tasks if (marker := control.canceller(t)))
        cluster.publish(writes_for(event, settings, now)[0] for event in events)

    is_complete = True
    for (name,), entry in control.all(SOURCE).items():
        source = source_id(settings.namespace, entry.value["group"])
        is_complete &= blocked.drop_cancelled(
            database, source, name, control, settings.keyring, now, on_record
        )
    return is_complete


def prune(
    cluster: Cluster, handlers: list[Handler], now: float, database: Engine | None = None
) -> None:
    settings, control = cluster.settings, read_control(cluster)
    spent = _spent_markers(cluster, control, now)
    # Neither a dead letter nor a row of the key table may outlive the marker that cancels it.
    if not close_cancelled(cluster, control, handlers, database):
        spent = []
    if database:
        blind = blinding.blinder(database, settings)
        meant = {blind(key): key for _, key in control.cancelled_keys()}

        def cancelled(name: str, key: str, row: Row) -> bool:
            if row.state == RUNNING and now < row.until:  # or another would start beside it
                return False
            return is_cancelled(control, name, meant.get(key, key), row.task_id, row.created_at)

        keys.tidy(database, settings.namespace, now - _KEYS_KEPT, cancelled)
    changes = sorted(control.all(CHANGE).items(), key=lambda item: item[1].at)
    spent += [(CHANGE, *key) for key, _ in changes[:-_CHANGES_KEPT]]
    for kind in BREAKERS, STOPPED:
        reports = control.all(kind).items()
        spent += [(kind, *key) for key, entry in reports if entry.at < now - _STALE_REPORT]
    spent += [(ERASED, *key) for key, e in control.all(ERASED).items() if e.value["until"] < now]
    holding = control.all(HOLDING).get(())
    if holding and holding.at < now - 2 * UNFIT_GRACE:
        spent.append((HOLDING,))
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
    commits = cluster.commits(cluster.settings.group("workers"), names)
    ends = cluster.ends(names)

    def still_needed(marker: tuple[float, Key]) -> bool:
        edges = cluster.first_after(dict.fromkeys(names, marker[0]), ends)
        return any(commits[name].offset < edges[name] for name in names)

    return [key for _, key in markers[: bisect_left(markers, True, key=still_needed)]]
