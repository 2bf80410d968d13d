"""Changing a live system strands no task, whichever side is deployed first."""

import pytest
from confluent_kafka.admin import NewPartitions
from prometheus_client import REGISTRY

from tests.support.waiting import until


def versions(live, ran):
    """For each change: an app before it and after it, with the function that calls it."""

    def declare(function, name="h", settings=(), **options):
        app = live.new_app(**dict(settings))
        return app, app.retry(name, **options)(function)

    def one(item: int):
        ran.append(item)

    def two(item: int, note: str = "default"):
        ran.append(item)

    def both(item: int, note: str):
        ran.append(item)

    def calling(declared, *more, delay="0s"):
        app, function = declared
        return app, lambda item: function.options(delay=delay).submit(item, *more)

    ladders = [calling(declare(one, settings={"tiers": t}), delay="3s") for t in ("1s", "1s,3s")]
    return {
        "rename": (calling(declare(one)), calling(declare(one, "new", aliases=["h"]))),
        "add a parameter": (calling(declare(one)), calling(declare(two), "note")),
        "remove a parameter": (
            calling(declare(both), "n"),
            calling(declare(one, dropped=["note"])),
        ),
        "add a tier": ladders,
        "remove a tier": ladders[::-1],
    }


CHANGES = ["rename", "add a parameter", "remove a parameter", "add a tier", "remove a tier"]


@pytest.mark.parametrize("change", CHANGES)
def test_the_worker_is_deployed_first(live, change):
    ran = []
    (_, old_call), (new_app, new_call) = versions(live, ran)[change]
    old_call(1)
    with new_app.worker():
        old_call(2)
        new_call(3)
        until(lambda: sorted(ran) == [1, 2, 3])


@pytest.mark.parametrize("change", CHANGES)
def test_the_caller_is_deployed_first(live, change):
    def held():
        labels = [{"namespace": live.namespace, "handler": h, "cause": "unfit"} for h in ("", "h")]
        return any(REGISTRY.get_sample_value("kafka_retry_holds_total", each) for each in labels)

    ran = []
    (old_app, old_call), (new_app, new_call) = versions(live, ran)[change]
    with old_app.worker():
        old_call(1)
        until(lambda: ran)
        new_call(2)
        until(lambda: 2 in ran if "tier" in change else held())
    with new_app.worker():
        until(lambda: ran == [1, 2])


def test_added_partitions_are_worked_and_their_dead_letters_replayed(live):
    live.worker("--sink").joined()
    live.send_all("flaky", ({"item": item, "failures": 1} for item in range(20)), rule="none")
    until(lambda: len(live.dead()) == 20)
    names = live.topics.inbox, live.topics.dlt, live.topics.history
    for added in live.admin.create_partitions([NewPartitions(n, 5) for n in names]).values():
        added.result()
    until(lambda: all(len(live.offsets(name)) == 5 for name in names))

    newcomer = live.new_app().retry("flaky")(lambda item: None)
    with newcomer.batch() as batch:
        for item in range(20, 120):
            batch.submit(item)
    assert live.offsets(live.topics.inbox)[4]
    live.cli("dlt", "replay", "--yes")
    until(lambda: live.statuses() == {"succeeded": 120})
    assert live.dead() == []
