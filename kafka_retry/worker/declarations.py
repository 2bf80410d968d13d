"""What a starting worker tells operators, on the control topic."""

from collections.abc import Iterator, Mapping

from kafka_retry.core.control import ALIAS, HANDLER, SOURCE, Control
from kafka_retry.handlers.diagnostics import host
from kafka_retry.handlers.handler import Handler
from kafka_retry.kafka.control import group_claim
from kafka_retry.settings import Settings
from kafka_retry.wire.entries import put, remove
from kafka_retry.wire.records import Write
from kafka_retry.worker.sources import Sources


def declarations(
    settings: Settings, handlers: Mapping[str, Handler], control: Control, sources: Sources
) -> Iterator[Write]:
    """Its group, and the handlers that are new, changed or gone since a worker last started."""
    yield group_claim(settings, host())
    known, topics = control.all(HANDLER), settings.topics
    for name, handler in handlers.items():
        declared = handler.declaration(settings)
        if (name,) not in known or known[name,].value != declared:
            yield put(topics, (HANDLER, name), declared, host())
    yield from (remove(topics, (HANDLER, *key)) for key in known if key[0] not in handlers)
    for name, source in sources.items():
        if (name,) not in control.all(SOURCE) or control.source(name) != source:
            yield put(topics, (SOURCE, name), source, host())
            yield from (remove(topics, (SOURCE, alias)) for alias in handlers[name].names[1:])

    aliases = {(alias,): h.name for h in handlers.values() for alias in h.names[1:]}
    before = {key: entry.value for key, entry in control.all(ALIAS).items()}
    for key in sorted(aliases.keys() | before.keys()):
        if key not in aliases:
            yield remove(topics, (ALIAS, *key))
        elif aliases[key] != before.get(key):
            yield put(topics, (ALIAS, *key), aliases[key], host())
