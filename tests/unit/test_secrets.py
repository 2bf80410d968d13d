"""Encryption, hidden errors, and moving a secret unseen."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from io import BytesIO
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from fastavro import schemaless_reader
from pydantic import BaseModel, SecretBytes, SecretStr

from kafka_retry import ConfigError, KafkaRecord, NotScheduled, RetryApp, Sensitive, current_attempt
from kafka_retry.core.event import MASK, is_locked, new_task
from kafka_retry.core.filters import Filter
from kafka_retry.handlers.secrets import Stored
from kafka_retry.keyring import Keyring, new_key
from kafka_retry.operate import dead_letters
from kafka_retry.operate.masks import edited
from kafka_retry.operate.repair import Repairs
from kafka_retry.wire import schemas
from kafka_retry.wire.codec import decode, encode
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write
from tests.support import clear
from tests.support.deployment import ROOT

OLD, NEW = new_key(), new_key()
TASK = new_task(new_id(), "h", "42", '{"a":"marker"}', 1.0) | {"error_message": "marker"}


def stored(harness, *names):
    logs = (log for (topic, _), log in harness._cluster.logs.items() if topic.endswith(names))
    return b"".join(record.value() or b"" for log in logs for record in log)


def letters(harness):
    return [letter.event for letter in dead_letters.dead_letters(harness._cluster, Filter())]


def test_the_published_vector_opens_by_the_documented_steps_and_by_ours():
    vector = json.loads((ROOT / "schemas/encrypted-vector.json").read_text())
    value, key = bytes.fromhex(vector["value"]), b64decode(vector["key"])
    record = schemaless_reader(BytesIO(value[10:]), schemas.ENCRYPTED)
    event = decode(value, Keyring(vector["key"], True))
    for name, text in vector["fields"].items():
        box, context = record[name], f"{record['task_id']}/{name}".encode()
        assert box[:4] == sha256(key).digest()[:4]
        assert AESGCM(key).decrypt(box[4:16], box[16:], context).decode() == text == event[name]


def test_the_first_key_encrypts_and_an_event_without_its_key_is_passed_on_whole():
    value = encode(TASK, Keyring(OLD, True))
    locked = decode(value, Keyring(NEW, True))
    assert b"marker" not in value and is_locked(locked) and locked["key"] == "42"
    passed_on = encode(locked | {"generation": 1}, Keyring(NEW, True))
    both = Keyring(f"{NEW}, {OLD}", True)
    rotated = decode(encode(decode(passed_on, both), both), Keyring(NEW, True))
    assert (rotated["arguments"], rotated["generation"]) == (TASK["arguments"], 1)
    assert b"marker" in encode(rotated, Keyring(NEW, encrypts=False))


def test_a_box_opens_only_unchanged_and_in_its_own_task():
    keyring = Keyring(OLD, True)
    value = encode(TASK, keyring)
    box = decode(value)["sealed"].boxes["arguments"]
    assert is_locked(decode(value.replace(box, box[:-1] + bytes([box[-1] ^ 1])), keyring))
    assert is_locked(decode(value.replace(TASK["task_id"].encode(), new_id().encode()), keyring))
    merged = decode(value, keyring) | {"task_id": new_id()}
    assert decode(encode(merged, keyring), keyring)["arguments"] == TASK["arguments"]


def fetch_keys():
    return [OLD]


def test_keys_come_from_text_a_file_or_a_function(tmp_path):
    (path := tmp_path / "keys").write_text(f"\ufeff{OLD}\r\n\r\n")
    for source in f" {OLD},", [OLD], f"file:{path}", fetch_keys, f"{__name__}:fetch_keys":
        assert RetryApp("n", encryption_keys=source).settings.keyring.ids == Keyring(OLD, True).ids
    with pytest.raises(ConfigError, match="key 2 is not 32 bytes") as refusal:
        RetryApp("n", encryption_keys=f"{OLD},hunter2")
    assert "hunter2" not in str(refusal.value) and OLD not in repr(
        RetryApp("n", encryption_keys=OLD).settings
    )


def test_a_store_of_keys_that_is_down_refuses_the_task(retry_harness):
    app = RetryApp("n", encryption_keys=lambda: 1 / 0)
    retry_harness(app)
    with pytest.raises(NotScheduled, match="keys cannot be fetched: ZeroDivisionError"):
        app.send("h")


def test_a_secret_with_no_key_is_refused_with_the_two_ways_out(app):
    ran = []

    @app.retry("pay")
    def pay(card: SecretStr):
        ran.append(card)

    for start in app.check, app.run_due, lambda: pay(SecretStr("1")), lambda: pay.submit("1"):
        with pytest.raises(ConfigError, match=r"'pay'.*encryption_keys.*encryption = .off."):
            start()
    with pytest.raises(NotScheduled, match="encryption_keys"):
        app.send("other", {"card": SecretStr("1")})
    app.configure(encryption="off")
    app.check()
    pay(SecretStr("1"))
    assert len(ran) == 1


def test_a_task_waits_for_its_key_for_as_long_as_it_takes(retry_harness):
    harness = retry_harness(app := RetryApp("n", encryption_keys=NEW))
    app.retry("h")(lambda a: None)
    task = TASK | {"due_at": harness.now.timestamp()}
    harness._cluster.append([Write(app.settings.topics.inbox, encode(task, Keyring(OLD, True)))])
    harness.advance("5h")
    assert [(t.status, t.attempts) for t in harness.tasks] == [("waiting", 0)]
    assert Keyring(OLD, True).ids[0] in harness.tasks[0].reason
    app.settings.keyring._keys = Keyring([NEW, OLD], True)._keys
    harness.advance("5m")
    assert harness.tasks[0].status == "succeeded"


def test_the_first_worker_encrypts_what_came_in_the_clear_and_junk_too(retry_harness):
    harness = retry_harness(app := RetryApp("n", encryption_keys=NEW))
    seen, topics = [], app.settings.topics
    app.retry("h")(lambda a: seen.append(a))
    task = TASK | {"due_at": harness.now.timestamp() + 100}
    harness._cluster.append(Write(topics.inbox, value) for value in (clear.encode(task), b"marker"))
    harness.advance("2m")
    harness.replay()
    harness.advance()
    assert seen == ["marker"] and [(e["raw"], e["generation"]) for e in letters(harness)] == [
        (b"marker", 1)
    ]
    assert b"marker" not in stored(harness, "m", "s", "dlt", "history", "replay")


@pytest.mark.parametrize("in_worker", [False, True])
@pytest.mark.parametrize(
    ("hint", "value", "quoted"),
    [
        (SecretStr, SecretStr("pä ss/word"), lambda s: quote(s.get_secret_value(), safe="")),
        (SecretStr, SecretStr("x" * 40), lambda s: s.get_secret_value()[:12]),
        (SecretBytes, SecretBytes(b"blob-of-mine"), lambda s: s.get_secret_value().hex()),
        (Sensitive[datetime], datetime(1984, 3, 9, tzinfo=UTC), lambda d: f"{d:%d.%m.%Y}"),
        (Sensitive[int], 73519, hex),
        (Sensitive[dict[str, int]], {"41111111": 5}, lambda cards: min(cards)),
        (object, SecretStr("under-any"), lambda s: s.get_secret_value()),
    ],
)
def test_no_error_shows_a_secret_however_it_is_spelt(
    app, harness, caplog, hint, value, quoted, in_worker
):
    reports = []
    app.listen("attempt")(reports.append)

    def inner(secret):
        raise ValueError(quoted(secret))

    inner.__annotations__ = {"secret": hint}
    inner = app.retry("inner", rule="none")(inner)

    @app.retry("outer", rule="1s")
    def outer():
        try:
            inner(value)
        except ValueError as error:
            text = str(error)
        raise ConnectionError(f"it said {text}")

    with suppress(ConnectionError):
        outer.submit() if in_worker else outer()
    harness.advance("1s")
    exported = list(map(dead_letters.as_record, letters(harness)))
    shown = f"{harness.tasks}{reports}{caplog.text}{exported}"
    assert quoted(value) not in shown and quoted(value).encode() not in stored(harness, "history")
    (dead,) = (event for event in letters(harness) if event["handler"] == "outer")
    assert (dead["error_type"], dead["error_message"]) == ("ConnectionError", MASK)
    assert "in outer" in dead["traceback"]
    revealed = dead_letters.reveal(harness._cluster, dead, "ada")
    assert revealed["error_message"] == f"it said {quoted(value)}"


def test_a_late_results_error_is_hidden_too(app, harness):
    @app.retry("pay", late_result=True, rule="none")
    def pay(card: SecretStr):
        app.resolve(current_attempt().token, f"declined: {card.get_secret_value()}")

    pay.submit(SecretStr("41111111"))
    harness.advance()
    assert harness.dead_letters and b"41111111" not in stored(harness, "history")


def test_header_values_reach_history_only_if_they_are_listed(retry_harness, tmp_path):
    harness = retry_harness(app := RetryApp("n", history_headers="X-Tenant"))
    seen, headers = [], [("authorization", b"Bearer marker"), ("x-tenant", b"eu")]

    @app.retry("again", rule="0s")
    def again(record: KafkaRecord):
        seen.append((record.offset, record.headers))
        raise ConnectionError

    app.hand_over("again", KafkaRecord("t", 0, 1, b"k", headers, b"v"), "down")
    harness.advance()
    assert harness.tasks[0].arguments["record"]["headers"] == [
        ["authorization", MASK],
        ["x-tenant", "ZXU="],
    ]
    assert b64encode(headers[0][1]) not in stored(harness, "history")
    line = dead_letters.as_record(letters(harness)[0])
    line["arguments"]["record"]["offset"] = 2
    (path := tmp_path / "repair").write_text(json.dumps(line, default=str))
    sum(dead_letters.replay(harness._cluster, Filter(), repairs=Repairs(path)))
    harness.advance()
    assert (seen[0], seen[-1]) == ((1, headers), (2, headers))
    assert b64encode(headers[0][1]) not in stored(harness, "history")


class Payment(BaseModel):
    card: SecretStr
    amounts: dict[str, int] = {}


def test_a_consumed_record_with_a_secret_is_not_shown(app, harness):
    @app.consume("pay", topic="t")
    def pay(payment: Payment): ...

    harness.produce("t", {"card": "marker", "amounts": {"marker": "x"}})
    harness.advance()
    (dead,) = letters(harness)
    shown = dead_letters.as_record(dead)
    assert "marker" not in f"{shown}{harness.tasks}" and shown["raw"] is None
    assert "marker" in dead_letters.reveal(harness._cluster, dead)["value"]


BEFORE = Stored(
    json.dumps({"card": {"number": MASK, "name": "Ada"}, "pin": MASK}),
    json.dumps({"card": {"number": "4111", "name": "Ada"}, "pin": 7}),
)


@pytest.mark.parametrize(
    ("after", "whole"),
    [
        ({"card": {"number": MASK}, "code": MASK}, {"card": {"number": "4111"}, "code": 7}),
        ({"pan": f"{MASK}card.number", "code": MASK}, {"pan": "4111", "code": 7}),
        ({"all": [f"{MASK}pin", f"{MASK}card.number"]}, {"all": [7, "4111"]}),
        ({"card": {"number": "5555"}}, {"card": {"number": "5555"}}),
    ],
)
def test_a_repair_moves_a_secret_without_showing_it(after, whole):
    repaired = edited(BEFORE, after)
    assert json.loads(repaired.whole()) == whole
    assert not any(secret in repaired.arguments for secret in ("4111", "5555", "7"))


@pytest.mark.parametrize("after", [{"a": MASK, "b": MASK}, {"a": MASK}, {"a": f"{MASK}card.name"}])
def test_a_mask_whose_secret_is_unclear_is_refused(after):
    with pytest.raises(ValueError, match="stands for no secret"):
        edited(BEFORE, after)


@pytest.mark.parametrize(
    ("text", "arguments", "found"),
    [
        ("ada@example.com", '{"to":"Ada@Example.com"}', True),
        ("ada@example.com", '{"to":"nada@example.com"}', False),
        ("42", '{"id":42}', True),
        ("42", '{"id":142,"more":"420"}', False),
        ('Zoë O"Neil', '{"name":"line\\nzo\\u00EB O\\"Neil"}', True),
        ("a.c", '{"x":"abc"}', False),
    ],
)
def test_a_text_is_found_as_whole_words(text, arguments, found):
    assert Filter(text=text).matches(TASK | {"arguments": arguments}) == found
