"""About a minute of the simulation, on fixed seeds. `scripts/simulate` tries new ones."""

from unittest.mock import patch

import pytest

from kafka_retry.core import holders, offsets
from kafka_retry.core.breaker import Breaker
from kafka_retry.core.control import Control
from kafka_retry.operate import tasks
from kafka_retry.worker.engine.source import Source
from kafka_retry.worker.recovery.poison import PoisonDetector
from tests.simulation.model import Violation
from tests.simulation.world import simulate

SEEDS = 40


@pytest.mark.parametrize(
    "part", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 3))]
)
def test_every_promise_is_kept(part):
    for seed in range(part * SEEDS, (part + 1) * SEEDS):
        try:
            simulate(seed)
        except Exception as error:
            error.add_note(f"scripts/simulate --seed {seed}")
            raise


def test_a_rebalance_does_not_end_the_search_for_poison():
    assert simulate(570503169).model.deaths == 5


def test_a_seed_decides_everything():
    one, other = ([(task.id, task.runs) for task in simulate(7).model.tasks] for _ in range(2))
    assert one == other


def always_merge(take, row):
    return row._replace(task_id=row.task_id or take.task_id), holders.Verdict.MERGED


SABOTAGE = {
    "never lost|work goes on": (offsets.Offsets, "commit", lambda self: offsets.Commit(self.end)),
    "never swallowed": (holders.Take, "apply", always_merge),
    "cancel stays|cancelled everywhere": (Control, "latest_cancel", lambda *_: None),
    "pause holds": (Control, "is_paused", lambda *_: False),
    "acts once": (tasks, "_not_yet_copied", lambda _: bool),
    "breakers close": (Breaker, "close_if_idle", lambda *_: None),
    "in order": (Source, "_is_ordered", lambda *_: False),
    "in order: one at a time": (Source, "_running", lambda *_: []),
    "poison is found": (PoisonDetector, "is_guilty", lambda *_: False),
}


@pytest.mark.slow
@pytest.mark.parametrize("promise", SABOTAGE)
def test_a_broken_product_is_found(promise):
    with patch.object(*SABOTAGE[promise]), pytest.raises(Violation, match=promise):
        for seed in range(5 * SEEDS):
            simulate(seed)
