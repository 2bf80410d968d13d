import io
import json

import fastavro
import pytest

from kafka_retry.core.event import new_task
from kafka_retry.handlers.diagnostics import describe
from kafka_retry.wire.codec import Undecodable, UnknownSchema, decode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import writes_for
from tests.support.clear import encode
from tests.support.deployment import ROOT

EVENT = new_task(new_id(), "charge", "42", '{"a":1}', 1_800_000_000.5) | {"extra": {"a": "b"}}


def test_the_published_schema_reads_an_event():
    schema = json.loads((ROOT / "schemas/event.avsc").read_text())
    value = encode(EVENT)
    assert value[:2] == b"\xc3\x01"
    assert fastavro.schemaless_reader(io.BytesIO(value[10:]), schema) == decode(value) == EVENT


def test_a_cut_or_padded_event_is_junk():
    value = encode(EVENT)
    for broken in [*(value[:n] for n in range(len(value))), value + b"\0", None]:
        with pytest.raises(Undecodable) as caught:
            decode(broken)
        assert caught.type is Undecodable


def test_another_fingerprint_is_not_junk():
    with pytest.raises(UnknownSchema):
        decode(b"\xc3\x01" + bytes(8) + encode(EVENT)[10:])


def test_a_foreign_id_becomes_a_uuid_together_with_the_handler():
    ids = [decode(encode(EVENT | {"task_id": "7", "handler": h}))["task_id"] for h in "aab"]
    assert ids[0] == ids[1] != ids[2] and len(ids[0]) == 36


def test_any_error_can_be_described_and_stored():
    class Unprintable(Exception):
        def __str__(self):
            raise TypeError

    try:
        try:
            raise Unprintable
        except Unprintable as cause:
            raise OSError("\ud800" + "x" * 10**6) from cause
    except OSError as error:
        kind, message, traceback, _ = describe(error)
    assert kind == "OSError" and len(message.encode()) == 2000
    assert "raise Unprintable" in traceback and "cannot be printed" in traceback


def test_the_published_vectors_are_exact_and_are_read():
    for vector in json.loads((ROOT / "schemas/vectors.json").read_text()):
        value, record = bytes.fromhex(vector["hex"]), vector["record"]
        schema = json.loads((ROOT / "schemas" / vector["schema"]).read_text())
        read = fastavro.schemaless_reader(io.BytesIO(value[10:]), schema)
        assert read == record | {name: b"" for name in read if name == "raw"}
        assert decode(value)["error_message"] == record["error_message"]


@pytest.mark.parametrize("length", [500, 4095, 4096, 8000])
def test_a_long_traceback_goes_to_history_and_not_to_the_tier(app, length):
    event = new_task(new_id(), "h", "k", "{}", 1.0) | {
        "kind": "retrying",
        "traceback": "é" * length,
    }
    tier, history = writes_for(event, app.settings, 1.0)
    assert (decode(history.value), decode(tier.value)) == (event, event | {"traceback": ""})
