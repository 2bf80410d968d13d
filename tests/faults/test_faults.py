"""A short fault run, and proof that each of its checkers can fail."""

import json
from random import Random

import pytest

from tests.faults import faults
from tests.faults.promises import PROMISES, failures, judge
from tests.faults.run import run
from tests.faults.system import System
from tests.support.notes import whole_notes, write_notes
from tests.support.waiting import until


def test_a_note_that_a_kill_cut_short_is_neither_read_nor_joined_to_the_next(tmp_path):
    with (path := tmp_path / "ledger").open("ab") as file:
        write_notes(file.fileno(), "1 one", "2 two")
        file.truncate(path.stat().st_size - 2)
        write_notes(file.fileno(), "3 three")
    assert list(whole_notes(path.read_bytes())) == [["1", "one"], ["3", "three"]]


@pytest.mark.alone
@pytest.mark.timeout(600)
def test_a_short_run_keeps_every_promise(tmp_path, postgresql):
    chosen = [faults.reject_writes, faults.stop_database, faults.kill_child]
    seen = run(tmp_path, chosen, seed=1, tasks=1000, per_second=100)
    assert not (broken := failures(judge(seen))), json.dumps(broken, indent=2)


@pytest.mark.parametrize("promise", [promise.__name__ for promise in PROMISES])
def test_each_checker_catches_a_product_that_is_broken_on_purpose(live, promise):
    live.given["trim"] = False
    system = System(live, None, Random(0), 100, promise, 2000 if promise == "in_order" else 2)
    system.start(workers=1)
    system.start_records()
    until(lambda: live.ledger.count() > 100)
    if promise == "never_blocked":
        system.add_hung_tasks(5000)
    if promise == "bounded":
        system.add_hung_tasks(400, size=500_000)
        until(lambda: max(filter(None, system.seen.memory)) > 300)
    if promise == "rarely_twice":
        system.replace_workers()
    if promise == "in_order":
        until(lambda: system.seen.records > 8000)
    ran = live.ledger.count()
    until(lambda: live.ledger.count() > ran + 300)
    seen = system.finish(patience=12 if promise == "never_blocked" else 4)
    assert judge(seen)[promise]["violations"]
