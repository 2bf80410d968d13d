"""The key table under load and in trouble, on real databases."""

import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from kafka_retry import ConfigError
from kafka_retry.core.errors import Unavailable
from kafka_retry.core.holders import Done, Request, Take, Verdict
from kafka_retry.db import database, keys
from kafka_retry.db.apply import apply
from tests.kafka.test_history import NOW, after, new_id, new_task
from tests.support.waiting import until


@pytest.mark.parametrize("server", ["postgresql", "pgbouncer", "mariadb", "mysql"])
def test_many_workers_race_for_the_same_keys_and_one_wins_each(request, server):
    database.migrate(engine := database.connect(request.getfixturevalue(server).new_database()))
    names = [f"{stem}{end}" for stem in range(60) for end in ("", " ", "\0", "\N{SYMBOL FOR NULL}")]

    def race(seed):
        won, mine = [], Random(seed).sample(names, len(names))
        size = 10 + 10 * seed
        for start in range(0, len(mine), size):
            take = Take(new_id(), NOW, NOW, "waiting", NOW + 60, NOW, lambda *_: False)
            batch = [Request(("h",), key, take) for key in mine[start : start + size]]
            answers = zip(batch, keys.apply(engine, "n", batch, NOW), strict=True)
            won += [asked.key for asked, (verdict, _) in answers if verdict is Verdict.TAKEN]
        assert apply(engine, "n", [after(new_task(new_id(), "h", "", "{}", NOW), "failed")]) == 0
        return won

    with ThreadPoolExecutor(8) as pool:
        winners = Counter(key for won in pool.map(race, range(8)) for key in won)
    assert winners == dict.fromkeys(names, 1)
    engine.dispose()


@pytest.mark.parametrize("server", ["postgresql", "mariadb"])
def test_a_worker_that_freezes_while_it_has_a_key_locked_loses_the_lock(request, server):
    database.migrate(engine := database.connect(request.getfixturevalue(server).new_database()))
    frozen, thawed = threading.Event(), threading.Event()

    class Freezes(Done):
        def apply(self, row):
            frozen.set()
            thawed.wait(40)
            return super().apply(row)

    take = Take(new_id(), NOW, NOW, "waiting", NOW + 60, NOW, lambda *_: False)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(keys.apply, engine, "n", [Request(("h",), "k", Freezes(NOW))], NOW)
        until(frozen.is_set)
        ((verdict, _),) = keys.apply(engine, "n", [Request(("h",), "k", take)], NOW)
        thawed.set()
    assert verdict is Verdict.TAKEN and isinstance(first.exception(), Unavailable)
    engine.dispose()


def test_a_locked_database_costs_time_but_no_attempt_and_delays_nobody_else(live):
    ran = []
    unique = live.app.retry("unique", key="n", unique=True, timeout="200ms", rule="none")(
        lambda n: ran.append(n)
    )
    other = live.app.retry("other")(lambda: ran.append("other"))
    with live.app.worker():
        unique.submit(0)
        until(lambda: ran == [0])
        lock = sqlite3.connect(live.folder / "history.db", isolation_level=None)
        lock.execute("BEGIN IMMEDIATE")
        locked_at = time.time()
        unique.submit(1)
        other.options(delay="2s").submit()  # ten times the timeout
        until(lambda: ran == [0, "other"])
        lock.close()
        until(live.settled)
    (attempt,) = (e for e in live.history() if e["outcome"] and e["key"] == "1")
    assert attempt["outcome"] == "succeeded" and attempt["started_at"] > locked_at + 2


def test_a_worker_with_another_database_is_refused_until_the_namespace_is_claimed(live):
    apps = [live.new_app(database_url=f"sqlite:///{live.folder}/{name}.db") for name in "ab"]
    functions = [app.retry("h", key="n", unique=True)(lambda n: None) for app in apps]
    functions[0].submit(1)
    assert apps[0].run_due() == 1
    functions[0].submit(2)
    with pytest.raises(ConfigError, match="topics claim"):
        apps[1].run_due()
    live.cli("topics", "claim")
    assert apps[1].run_due() == 1
