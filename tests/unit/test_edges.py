"""Odd records, odd declarations, and the places where a secret could slip out."""

import gc
import json
import weakref
from contextlib import suppress
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretBytes, SecretStr, field_serializer

from kafka_retry import ConfigError, GiveUp, NotScheduled, Sensitive
from kafka_retry.bell import Bell
from kafka_retry.core.event import new_task
from kafka_retry.handlers.secrets import MASK, Stored
from kafka_retry.operate.masks import edited
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write
from tests.support.clear import encode


def history(app, harness):
    return b"".join(
        record.value() for record in harness._cluster.logs[app.settings.topics.history, 0]
    )


def test_a_coroutine_from_a_plain_wrapper_is_no_success(app, harness):
    async def work(): ...

    function = app.retry("h", on=OSError)(lambda: work())
    with pytest.raises(ConfigError, match="returned a coroutine"):
        function()
    task_id = function.submit()
    harness.advance()
    assert harness.task(task_id).status == "dead"


class Patch(BaseModel):
    name: str
    email: str | None = None
    _tenant: str = PrivateAttr("")


class Stamped(BaseModel):
    id: UUID = Field(default_factory=uuid4)


def test_a_model_keeps_what_is_unset_and_what_was_made_for_it(app, harness):
    seen = []

    @app.retry("h")
    def function(model: Patch | Stamped):
        seen.append(model)

    function.submit(Patch(name="a"))
    function.submit(stamped := Stamped())
    harness.advance()
    assert seen[0].model_dump(exclude_unset=True) == {"name": "a"} and seen[1] == stamped
    seen[0]._tenant = "changed"
    with pytest.raises(NotScheduled, match="'model'"):
        function.submit(seen[0])


class Revealing(BaseModel):
    password: SecretStr

    @field_serializer("password", when_used="json")
    def _reveal(self, password):
        return password.get_secret_value()


@pytest.mark.parametrize(
    ("hint", "value", "quote"),
    [
        (Revealing, Revealing(password="hunter2"), lambda v: v.password.get_secret_value()),
        (dict[Sensitive[str], int], {"hunter2": 1, "hunter22": 2}, len),
        (SecretBytes, SecretBytes(b"hunter2"), lambda v: repr(v.get_secret_value())),
        (Sensitive[str], 'hunter2"\N{EURO SIGN}', json.dumps),
    ],
)
def test_an_awkward_secret_arrives_whole_and_shows_nowhere(app, harness, hint, value, quote):
    seen = []

    def function(value):
        seen.append(value)
        raise OSError(quote(value))

    function.__annotations__["value"] = hint
    app.retry("h", rule="0s", suppress=True)(function)(value)
    harness.advance()
    assert seen == [value, value] and b"hunter2" not in history(app, harness)


def test_keys_stay_distinct_and_whole_beside_secrets(app, harness):
    @app.retry("by-secret", key="email", unique=True)
    def by_secret(email: Sensitive[str]): ...

    @app.retry("by-order", key="order")
    def by_order(order: int, cvv: Sensitive[int]): ...

    for email in "a@example.com", "b@example.com":
        by_secret.submit(email)
    by_order.submit(51234, 123)
    app.send("by-order", {"order": 51234, "cvv": 123})
    app.cancel("by-order", 51234)
    harness.advance("1m")
    assert [task.status for task in harness.tasks] == ["succeeded"] * 2 + ["cancelled"] * 2
    assert b"example.com" not in history(app, harness)


@pytest.mark.parametrize("order", [[1], [1, 0], [0, 1, 1]])
def test_a_repair_cannot_give_one_item_anothers_secret(order):
    shown = [{"user": user, "password": MASK} for user in "ab"]
    secrets = [{"user": user, "password": user * 5} for user in "ab"]
    stored = Stored(json.dumps({"all": shown}), json.dumps({"all": secrets}))
    with pytest.raises(ValueError, match="in their places"):
        edited(stored, {"all": [shown[index] for index in order]})


def test_a_call_that_gives_up_does_not_cover_the_failure_inside_it(app, harness):
    inner = app.retry("inner")(lambda: 1 / 0)

    @app.retry("outer", suppress=True)
    def outer():
        try:
            inner()
        except ZeroDivisionError as error:
            raise GiveUp from error

    outer()
    assert {task.handler: task.status for task in harness.tasks} == {
        "inner": "waiting",
        "outer": "dead",
    }


@pytest.mark.parametrize(
    ("topic", "fields", "headers", "status"),
    [
        ("inbox", {"kind": "failed", "arguments": "[" * 10**5}, {}, "dead"),
        ("inbox", {"kind": "failed", "arguments": r'{"token":"\ud800"}'}, {}, "dead"),
        ("inbox", {}, {"due_at": b"1800000000000000000"}, "succeeded"),
        ("inbox", {"kind": "failed"}, {"first_appended_at": b"-1" + b"0" * 20}, "succeeded"),
        ("leases", {"kind": "running", "rule": "from a later version"}, {}, "dead"),
        ("leases", {"kind": "running", "secrets": "not JSON"}, {}, "dead"),
        ("leases", {"kind": "running", "lease_until": float("nan")}, {}, "dead"),
    ],
)
def test_no_record_stops_a_worker_or_is_stranded(app, harness, topic, fields, headers, status):
    @app.retry("h", rule="1s")
    def function(token: SecretStr | None = None): ...

    event = new_task(new_id(), "h", "", "{}", harness.now.timestamp()) | fields
    names = app.settings.topics
    for key, value in (
        (b'["config"]', b'{"value":1,"by":""}'),
        (b'["supersede","a"]', b'{"value":1e999}'),
    ):
        app._runtime.sender.publisher.publish([Write(names.control, value, key)], 0)
    app._runtime.sender.publisher.publish(
        [Write(names.named(topic), encode(event), None, headers)], 0
    )
    harness.advance("2h")
    assert [task.status for task in harness.tasks] == [status]


def test_a_wait_for_the_bell_always_ends():
    bell = Bell()
    for timeout in 1e-9, 0, 1e-7:
        bell.ring()
        bell.ring()
        bell.wait(3600)  # which returns at once only because it rang
        bell.wait(timeout)
        assert bell._silent.locked()


def test_a_failed_call_frees_its_arguments_without_the_garbage_collector(app, harness):
    @app.retry("h")
    def function(tags: set[str]):
        raise OSError

    tags = {"a"}
    alive = weakref.ref(tags)
    gc.disable()
    try:
        with suppress(OSError):
            function(tags)
        del tags
        assert alive() is None
    finally:
        gc.enable()
