"""`@app.consume`, in the testing helper."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import wraps

import pytest
from pydantic import BaseModel

from kafka_retry import ConfigError, GiveUp, KafkaRecord, Provided, RetryApp, current_attempt
from kafka_retry.core.filters import Filter
from kafka_retry.kafka.acls import least_acls
from kafka_retry.kafka.subscriptions import Subscription
from kafka_retry.operate import config, dead_letters, tasks
from kafka_retry.operate.repair import Repairs


class Order(BaseModel):
    id: int
    total: Decimal = Decimal(0)


@dataclass
class Point:
    x: int


@pytest.fixture(params=["plain", "async"])
def shop(request, app, harness):
    """Declares a handler that fails on what is in `down`, and gives what it has applied."""

    class Shop:
        down, applied = {"a1"}, []

        def __call__(self, *values, **options):
            def plain(value: str):
                if value in self.down:
                    raise ConnectionError("down")
                self.applied.append(value)

            async def asynchronous(value: str):
                plain(value)

            function = plain if request.param == "plain" else asynchronous
            app.consume("apply", topic="orders", **{"rule": "10s"} | options)(function)
            for value in values:
                harness.produce("orders", value, key=None if value[0] == "-" else value[0])
            harness.advance()

    return Shop()


def test_a_key_waits_for_its_failed_record_while_others_pass(shop, harness):
    shop("a0", "a1", "b0", "a2", "b1", "a3")
    assert shop.applied == ["a0", "b0", "b1"]
    assert [(t.key, t.status, t.attempts) for t in harness.tasks if t.attempts] == [
        ("a", "waiting", 1)
    ]
    assert [t.reason for t in harness.tasks].count(
        "it waits for an earlier record with its key"
    ) == 2
    shop.down.clear()
    harness.advance("9s")
    assert len(shop.applied) == 3
    harness.advance("1s")
    harness.produce("orders", "a4", key="a")
    harness.advance()
    assert shop.applied[3:] == ["a1", "a2", "a3", "a4"]
    assert [task.status for task in harness.tasks] == ["succeeded"] * 3


def test_a_death_blocks_its_key_until_a_replay_succeeds(shop, harness):
    shop("a1", "a2")
    harness.advance("1h")
    assert harness.replay() == 1
    harness.advance("1h")
    assert (shop.applied, len(harness.dead_letters)) == ([], 1)
    shop.down.clear()
    harness.replay()
    harness.advance()
    assert shop.applied == ["a1", "a2"]


def test_a_key_may_go_on_past_a_death(shop, harness):
    shop("a1", "a2", on_death="continue")
    harness.advance("10s")
    shop.down.clear()
    harness.replay()
    harness.advance()
    assert shop.applied == ["a2", "a1"]


def test_a_discard_frees_the_key(shop, harness):
    shop("a1", "a2", rule="none")
    assert sum(dead_letters.discard(harness._cluster, Filter())) == 1
    harness.advance()
    assert shop.applied == ["a2"]


@pytest.mark.parametrize(("cancelled", "left"), [(0, ["a2", "a3"]), (1, []), (2, [])])
def test_each_waiting_record_can_be_cancelled_by_its_id(shop, harness, cancelled, left):
    shop("a1", "a2", "a3")
    in_order = sorted(harness.tasks, key=lambda task: task.arguments["record"]["offset"])
    sum(tasks.cancel(harness._cluster, Filter(task_ids=frozenset([in_order[cancelled].task_id]))))
    harness.advance()
    assert shop.applied == left
    shop.down.clear()
    harness.advance("1m")
    assert shop.applied == [f"a{n + 1}" for n in range(3) if n != cancelled]
    assert harness.task(in_order[cancelled].task_id).status == "cancelled"


def test_a_cancel_by_key_takes_all_that_wait_and_spares_later_records(shop, harness, app):
    shop("a1", "a2")
    app.cancel("apply", "a")
    harness.advance()
    harness.produce("orders", "a3", key="a")
    harness.advance("1m")
    assert (shop.applied, [task.status for task in harness.tasks]) == (["a3"], ["cancelled"] * 2)


@pytest.mark.parametrize(("key", "options"), [("a", {"ordered": False}), ("-", {})])
def test_without_order_or_without_a_key_nothing_waits(shop, harness, key, options):
    shop.down.add("-1")
    shop(f"{key}1", f"{key}2", **options)
    assert (harness._database is None) == bool(options)
    shop.down.clear()
    harness.advance("10s")
    assert shop.applied == [f"{key}2", f"{key}1"]


def test_a_pause_and_a_rate_copy_nothing(shop, harness):
    shop(rate="1/s")
    config.pause(harness._cluster, "apply")
    for n in range(50):
        harness.produce("orders", f"b{n}", key=str(n))
    harness.advance("1m")
    config.resume(harness._cluster, "apply")
    assert shop.applied == []
    harness.advance("9500ms")
    assert len(shop.applied) == 10
    harness.advance("1m")
    assert shop.applied == [f"b{n}" for n in range(50)] and harness.tasks == []


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (bytes, b"\xff", b"\xff"),
        (str, "é", "é"),
        (str, '"quoted"', '"quoted"'),
        (
            Order,
            b'{"id": 1, "total": 0.10000000000000000001}',
            Order(id=1, total="0.10000000000000000001"),
        ),
        (Order, b'\xef\xbb\xbf{"id": 1}', Order(id=1)),
        (list[Point], [{"x": 1}], [Point(1)]),
        (Order | None, None, None),
        (bytes | None, None, None),
        (None, {"any": [1]}, {"any": [1]}),
    ],
)
def test_the_hint_reads_the_value_alike_each_time(app, harness, hint, value, expected):
    seen = []

    def apply(it):
        seen.append(it)
        raise ConnectionError

    apply.__annotations__ = {"it": hint} if hint else {}
    app.consume("apply", topic="t", rule="1s")(apply)
    harness.produce("t", value, key="k")
    harness.advance("1s")
    assert seen == [expected, expected]


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (b"{", "Invalid JSON"),
        (b'{"id": "x"}', "id: "),
        (None, "tombstone"),
        (b"\0\0\0\0\1", "registry"),
    ],
)
def test_what_cannot_be_read_is_a_dead_letter_with_its_bytes(app, harness, tmp_path, value, why):
    seen = []

    @app.consume("apply", topic="t")
    def apply(order: Order):
        seen.append(order.id)

    harness.produce("t", value, key="k")
    harness.produce("t", Order(id=2), key="k")
    harness.advance()
    (letter,) = dead_letters.dead_letters(harness._cluster, Filter())
    assert why in letter.event["reason"] and letter.event["raw"] == (value or b"") and not seen
    line = dead_letters.as_record(letter.event) | {"value": {"id": 1}}
    (path := tmp_path / "repair.jsonl").write_text(json.dumps(line, default=str))
    sum(dead_letters.replay(harness._cluster, Filter(), repairs=Repairs(path)))
    harness.advance()
    assert seen == [1, 2]


def test_a_record_too_large_to_store_runs_and_if_it_fails_says_where_it_is(app, harness):
    @app.consume("apply", topic="t", ordered=False)
    def apply(value: bytes):
        if value.startswith(b"bad"):
            raise ConnectionError

    harness.produce("t", b"good" * 500_000)
    harness.produce("t", b"bad" * 500_000)
    harness.advance()
    (dead,) = harness.tasks
    assert (dead.status, dead.attempts) == ("dead", 1) and "offset 1 of t[0]" in dead.reason


def test_the_record_providers_decorators_and_nested_calls(app, harness):
    seen = []
    app.provide(list, lambda: ["provided"])

    @app.retry("inner", rule="1m")
    def inner(n: int):
        raise GiveUp

    def by_position(function):
        @wraps(function)
        def wrapper(*args, **kwargs):
            return function(args[0], **kwargs)

        return wrapper

    @app.consume("apply", topic=re.compile("t[0-9]|.*retry.*"), rule="1s")
    @by_position
    def apply(n: int, record: KafkaRecord = Provided(), made: list = Provided()):
        attempt = current_attempt()
        seen.append((n, record, made, attempt.task_id, attempt.key))
        with pytest.raises(GiveUp):
            inner(n)
        if not attempt.is_retry:
            raise ConnectionError

    harness.produce("t1", 5, key="k", headers={"h": b"\xff"})
    harness.produce("t12", 6)
    harness.advance("1s")
    (first, second), (n, record, made, task_id, key) = seen, seen[0]
    assert first == second and (n, made, key) == (5, ["provided"], "k")
    assert (record.topic, record.value, record.headers) == ("t1", b"5", [("h", b"\xff")])
    assert harness.task(task_id).outcomes == ["failed", "succeeded"] and len(harness.tasks) == 2


@pytest.mark.parametrize(
    ("options", "why"),
    [
        *(({name: "x"}, f"`{name}` is not for") for name in ("key", "lane", "unique", "suppress")),
        ({"late_result": True}, "finished when its handler returns"),
        ({"rul": "1s"}, "unknown option 'rul'"),
        ({"start": "end"}, "'earliest' or 'latest'"),
        ({"ordered": False, "on_death": "block"}, "needs ordered=True"),
        ({"topic": []}, "a topic's name"),
        ({"topic": "orders-.*"}, "a pattern begins with"),
        ({"topic": "^("}, "unterminated"),
        ({"topic": "shop.retry.1s"}, "own topics"),
        ({"group": ""}, "group"),
    ],
)
def test_a_bad_declaration_names_its_cause(options, why):
    with pytest.raises(ConfigError, match=why):
        RetryApp("shop").consume("apply", **{"topic": "t"} | options)(lambda value: None)


@pytest.mark.parametrize("function", [lambda: None, lambda one, two: None, lambda *all: None])
def test_only_the_first_parameter_is_the_value(app, function):
    with pytest.raises(ConfigError, match="parameter"):
        app.consume("apply", topic="t")(function)


def test_the_default_database_keeps_order_only_beside_a_local_broker():
    app = RetryApp("shop", bootstrap_servers="localhost:9092,kafka.invalid:9092")
    app.consume("apply", topic="t")(lambda value: None)
    with pytest.raises(ConfigError, match=r"database_url.*ordered=False"):
        app.run_due()


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("orders", ("orders", False)),
        (r"^eu\.orders-[0-9]+", ("eu.orders-", True)),
        ("^orders?", ("order", True)),
        ("^eu-.*|us-.*", ("*", False)),
    ],
)
def test_acls_cover_the_topic_and_the_group(app, topic, expected):
    wanted = Subscription.of("apply", topic, None, app.settings)
    more = set(least_acls(app.settings, "worker", [wanted])) - set(
        least_acls(app.settings, "worker")
    )
    group = app.settings.group("consume-apply"), False
    assert {(a.name, a.is_prefix) for a in more if a.operation == "Read"} == {expected, group}
    assert {acl.operation for acl in more} == {"Read", "DescribeConfigs"}


def test_the_producers_trace_continues(app, harness, spans):
    @app.consume("apply", topic="t", rule="1s")
    def apply(value: int):
        if value:
            raise ConnectionError

    for value in 0, 1:
        harness.produce(
            "t", value, key="k", headers={"traceparent": f"00-{value + 1:032x}-{7:016x}-01"}
        )
    harness.advance("1s")
    assert [(span.context.trace_id, span.parent.span_id) for span in spans()] == [
        (1, 7),
        (2, 7),
        (2, 7),
    ]


def test_a_search_for_poison_in_another_handler_does_not_slow_a_keys_drain(shop, harness):
    """It lasts for as long as a task of that handler hangs."""
    shop("a1", *(f"a{n}" for n in range(2, 30)))
    harness._driver.engine.poison._watch({"another"})
    shop.down.clear()
    logs = [log for (topic, _), log in harness._cluster.logs.items() if "history" not in topic]
    written = sum(map(len, logs))
    harness.advance("10s")
    assert len(shop.applied) == 29
    assert sum(map(len, logs)) - written < 5
