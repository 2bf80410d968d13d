"""Erasing one person: their tasks, their dead letters and their rows."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime

lazy from sqlalchemy import Engine

from kafka_retry.core.control import CANCEL_TASK, CHANGE, ERASED, Control
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.event import (
    ARGUMENTS_BEFORE,
    FINISHED,
    MAX_TIME,
    Event,
    is_locked,
    is_task,
    version_of,
)
from kafka_retry.core.filters import Filter
from kafka_retry.db import database, queries
from kafka_retry.db import erase as rows
from kafka_retry.handlers.keys import key_text
from kafka_retry.kafka import topics
from kafka_retry.kafka.cluster import KafkaCluster, connect
from kafka_retry.kafka.control import read_control
from kafka_retry.operate import this_user
from kafka_retry.operate.config import order
from kafka_retry.operate.names import with_aliases
from kafka_retry.operate.stored import HISTORY, opened, read_stored
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put, remove
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write
from kafka_retry.wire.sealing import why_locked

_IDS_AN_ENTRY = 5000


@dataclass(frozen=True)
class Erasure:
    tasks: int
    open: int  # of those, which are cancelled
    dead_letters: int  # which are removed
    gone_from_kafka_by: datetime | None  # none if the history topic keeps its records for ever


@dataclass
class _Matches:
    ids: set[str] = field(default_factory=set)
    unfinished: set[str] = field(default_factory=set)
    dead: dict[str, list[Write]] = field(default_factory=dict)  # their removals
    outbox: set[int] = field(default_factory=set)


def erase(
    settings: Settings,
    *,
    key: object = None,
    text: str | None = None,
    handler: str | None = None,
    dry_run: bool = False,
    actor: str | None = None,
) -> Erasure:
    """The tasks with this key, or with this text as whole words in their arguments or secrets."""
    if (key is None) == (text is None) or not (key_text(key) or text or "").strip():
        raise ConfigError("say whom to erase, by a key or by a text, but not both")
    typed = key if isinstance(key, str | None) else key_text(key)
    with connect(settings) as cluster, ExitStack() as stack:
        control = read_control(cluster)
        wanted = with_aliases(control, Filter(handler, typed, text=text and text.strip()))
        history, found = _database(cluster, stack), _Matches()
        if history:
            with database.transaction(history) as connection:
                wanted = queries.with_secret_keys(connection, settings, wanted)
                found.ids |= rows.find(connection, settings.namespace, wanted)
        _search_kafka(cluster, control, wanted, found)
        gone_by = _gone_by(cluster)
        if not dry_run:
            _remove_from_kafka(cluster, control, wanted, found, gone_by, actor or this_user())
            if history:
                rows.delete_tasks(history, settings.namespace, found.ids, cluster.now())
                rows.delete_claims(history, settings.namespace, wanted)
            if settings.outbox_url:
                rows.delete_from_outbox(
                    stack.enter_context(opened(settings.outbox_url, "outbox_url")), found.outbox
                )
    return Erasure(
        len(found.ids),
        len(found.unfinished - found.dead.keys()),
        len(found.dead),
        datetime.fromtimestamp(gone_by, UTC) if gone_by else None,
    )


def _database(cluster: KafkaCluster, stack: ExitStack) -> Engine | None:
    """It may have rows that Kafka has long forgotten, so it is needed if a sink has ever run."""
    settings = cluster.settings
    has_sink = cluster.stored_commits(settings.group("sinks"))
    if not has_sink and database.is_missing(database.connect(settings.database_url)):
        return None
    return stack.enter_context(opened(settings.database_url, "database_url"))


def _search_kafka(cluster: KafkaCluster, control: Control, wanted: Filter, found: _Matches) -> None:
    """A task that a repair has changed is theirs if any of its events is."""
    open_ids: set[str] = set()
    latest: dict[str, tuple[int, bool]] = {}
    letters: list[tuple[str, Write]] = []
    erased = {id: e.at for e in control.all(ERASED).values() for id in e.value["ids"]}
    for place, event, removal, outbox_id in read_stored(cluster, control):
        task_id = event["task_id"]
        is_gone = event["created_at"] <= erased.get(task_id, -1) and not (removal or outbox_id)
        if not is_gone and _is_theirs(wanted, event):
            found.ids.update([task_id] * (is_task(event) or place == HISTORY))
            found.outbox.update([outbox_id] * bool(outbox_id))
        if removal:
            letters.append((task_id, removal))
        if place != HISTORY:
            open_ids.update([task_id] * is_task(event))
        elif task_id in found.ids:
            state = version_of(event), event["kind"] in FINISHED
            latest[task_id] = max(state, latest.get(task_id, state))
    # One that was moving between tiers as they were read shows only in history.
    moving = {
        id for id, (version, is_finished) in latest.items() if version >= 0 and not is_finished
    }
    found.unfinished = (open_ids & found.ids) | moving
    for task_id, removal in letters:
        if task_id in found.ids:
            found.dead.setdefault(task_id, []).append(removal)


def _is_theirs(wanted: Filter, event: Event) -> bool:
    if wanted.handler and event["handler"] not in wanted.handlers:
        return False
    if is_locked(event) and (wanted.text or "secret_key" in event["sealed"].boxes):
        raise ConfigError(f"an erasure needs encryption_keys: {why_locked(event)}")
    if not wanted.text:
        return wanted.matches(event)
    texts = event["arguments"], event["secrets"], event["extra"].get(ARGUMENTS_BEFORE, "")
    return wanted.finds_text(*texts, event["raw"].decode(errors="replace"))


def _remove_from_kafka(
    cluster: KafkaCluster,
    control: Control,
    wanted: Filter,
    found: _Matches,
    gone_by: float | None,
    who: str,
) -> None:
    names, ids = cluster.settings.topics, sorted(found.ids)
    writes = [put(names, (CANCEL_TASK, id), ERASED, who) for id in found.unfinished]
    for start in range(0, len(ids), _IDS_AN_ENTRY):
        entry = {"ids": ids[start : start + _IDS_AN_ENTRY], "until": gone_by or MAX_TIME}
        writes.append(put(names, (ERASED, new_id()), entry, who))
    # The record of changes has lanes, errors, and from release 0.1.0 keys too.
    named = rf"\b(key|lane|error) {re.escape(wanted.key or wanted.text or '')}(,|$)"
    changes = control.all(CHANGE).items()
    writes += [
        remove(names, (CHANGE, *id)) for id, e in changes if re.search(named, e.value["what"])
    ]
    what = f"erased {len(ids):,} tasks, by {'text' if wanted.text else 'key'}"
    order(cluster, writes, wanted.handler or "", what, who)
    cluster.publish(removal for removals in found.dead.values() for removal in removals)


def _gone_by(cluster: KafkaCluster) -> float | None:
    """By the topics' settings as they really are."""
    settings, waits = cluster.settings, []
    for name, config in topics.read_configs(cluster.admin, settings).items():
        if not config:
            raise ConfigError(f"an erasure must read the settings of {name}; grant DescribeConfigs")
        if "compact" in config.get("cleanup.policy", ""):
            kept: float | None = int(config.get("max.compaction.lag.ms", 0)) / 1000
        elif name == settings.topics.history or not settings.trim:
            kept = topics.retention_of(config)
        else:
            kept = settings.topics.kind_of(name).delay
        waits.append(MAX_TIME if kept is None else kept + int(config.get("segment.ms", 0)) / 1000)
    gone_by = cluster.now() + max(waits) + settings.forget_within
    return gone_by if gone_by < MAX_TIME else None
