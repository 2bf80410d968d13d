"""Which encryption keys are still needed."""

from collections import Counter, defaultdict
from typing import Any

from kafka_retry.core.control import CANCELS
from kafka_retry.db import blinding, database
from kafka_retry.kafka.cluster import connect
from kafka_retry.kafka.control import read_control
from kafka_retry.keyring import key_id_in
from kafka_retry.operate.stored import PLACES, opened, read_stored
from kafka_retry.settings import Settings
from kafka_retry.wire.sealing import key_ids

_CLEAR = "none"
COUNTS = *PLACES, "cancels", "database"


def status(settings: Settings) -> list[dict[str, Any]]:
    """How much of each kind each key encrypts. The key "none" is what is in the clear."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with connect(settings) as cluster:
        control = read_control(cluster)
        for place, event, *_ in read_stored(cluster, control):
            for id in key_ids(event) if "sealed" in event else [_CLEAR]:
                counts[id][place] += 1
    for entry in (entry for kind in CANCELS for entry in control.all(kind).values() if entry.box):
        counts[key_id_in(entry.box)]["cancels"] += 1
    if not database.is_missing(database.connect(settings.database_url)):
        with (
            opened(settings.database_url, "database_url") as engine,
            database.transaction(engine) as connection,
        ):
            if box := blinding.box_of(connection, settings.namespace):
                counts[key_id_in(box)]["database"] += 1
    ours = settings.keyring.ids
    roles = dict.fromkeys(ours, "decrypts") | dict.fromkeys(
        ours[: settings.keyring.encrypts], "encrypts"
    )
    return [
        {
            "key": id,
            "role": roles.get(id, "in the clear" if id == _CLEAR else "missing"),
            "needed": bool(counts[id]) and id != _CLEAR,
            **{name: counts[id][name] for name in COUNTS},
        }
        for id in dict.fromkeys([*ours, *sorted(counts)])
    ]
