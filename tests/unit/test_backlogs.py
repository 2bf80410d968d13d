"""A handler that is behind keeps its order, costs no writes, and delays no other."""

from kafka_retry.core.control import PAUSE
from kafka_retry.core.offsets import Offsets
from kafka_retry.operate import config
from kafka_retry.wire.entries import put


def task_writes(app, harness):
    return sum(harness._cluster.ends(harness._cluster.work_partitions()).values())


def test_a_backlog_stays_where_it_is_and_runs_in_order_at_its_rate(app, harness):
    ran, began = [], harness.now
    limited = app.retry("limited", rate="100/s")(lambda n: ran.append(n))
    other = app.retry("other")(lambda: ran.append(harness.now))
    for n in range(3000):
        limited.submit(n)
    other.submit()
    harness.advance("30s")
    ran.remove(began)
    assert ran == list(range(3000)) and task_writes(app, harness) == 3001


def test_a_paused_handlers_few_tasks_do_not_hold_back_the_commit_for_long(app, harness):
    paused, busy = app.retry("paused")(lambda: None), app.retry("busy")(lambda: None)
    harness._cluster.append([put(app.settings.topics, (PAUSE, "paused", ""), True, "")])
    task_id = paused.submit()
    for _ in range(1100):
        busy.submit()

    def commit():
        harness._driver.commit(0)
        return harness._cluster.committed[harness._driver._group][app.settings.topics.inbox, 0]

    harness.advance()
    assert commit().offset == 0 and len(Offsets.of(commit()).bookmarks) == 1
    for _ in range(2):
        harness.advance("11s")
    assert commit().offset == 1101
    config.resume(harness._cluster, "paused")
    harness.advance()
    assert harness.task(task_id).outcomes == ["succeeded"]
