"""Topics, settings and mistakes, as the commands report them."""

import re
import subprocess
import sys

import psutil
import pytest

from kafka_retry.core.errors import Unavailable
from kafka_retry.embedded import fetch
from kafka_retry.embedded.broker import free_port
from tests.support.deployment import COMMAND, SERVICE
from tests.support.waiting import until


def test_topics_are_created_printed_and_checked(live):
    assert "it is missing" in live.cli("topics", "check", status=1).stdout
    planned = [plan["name"] for plan in live.json("topics", "print")]
    assert live.cli("topics", "create").stdout.split()[1::2] == planned
    assert "as they should be" in live.cli("topics", "check").stdout

    live.alter(live.topics.tiers[-1], "retention.ms", 60_000)
    assert "expire after 1m" in live.cli("topics", "check", status=1).stdout
    assert "expire after 1m" in live.cli("worker", SERVICE, status=2).stderr


def test_a_caller_creates_topics_itself_and_not_through_the_broker(live):
    live.app.send("h")
    assert "as they should be" in live.cli("topics", "check").stdout


def test_finite_retention_works_without_trimming_and_reports_expiry(live):
    live.given |= {"retention": "1d", "trim": False, "topic_template": "r-{name}.{namespace}"}
    live.app.send("flaky", {"item": 1})
    live.app.send("flaky", {"item": 2}, delay="1h")
    worker = live.worker()
    until(lambda: 86_000 < worker.metric("expiry_seconds", topic=live.topics.tiers[-1]) < 86_399)
    worker.stop()
    assert live.ledger.numbers(1) == [1] and len(live.records(f"r-inbox.{live.namespace}")) == 1


def test_a_second_group_is_refused_until_it_claims_the_namespace(live):
    other = {"group_template": "other.{namespace}.{name}"}
    live.cli("worker", SERVICE, "--once")
    assert "is worked by the group" in live.cli("worker", SERVICE, status=2, **other).stderr
    live.cli("topics", "claim", **other)
    live.cli("worker", SERVICE, "--once", **other)


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["worker", "service.py"], {}, "MODULE:APP"),
        (["worker", "nowhere:app"], {}, "'nowhere'"),
        (["worker", "tests.support.service:flaky"], {}, "no RetryApp 'flaky'"),
        (["worker", SERVICE], {"rule": "soon"}, "bad rule 'soon'"),
        (["worker", SERVICE], {"kafka__no_such": "1"}, '"no.such"'),
        (["sink"], {"database_url": "hunter2"}, "database_url"),
        (["dlt", "list"], {"namespace": ""}, "no namespace"),
        (["tasks", "cancel"], {}, "say which tasks"),
        (["dlt", "discard", "--handler", "", "--yes"], {}, "--handler is empty"),
        (["dlt", "list", "--since", "5"], {}, "'5' is not a time"),
        (["config", "set", "rate=fast"], {}, "bad rate"),
        (["config", "set", "speed=1"], {}, "not a live setting"),
    ],
)
def test_a_mistake_gets_one_line(live, arguments, settings, cause):
    (line,) = live.cli(*arguments, status=2, **settings).stderr.splitlines()
    assert cause in line and "hunter2" not in line


def test_users_text_is_printed_as_text(live):
    nasty = "[bold]\x1b[2J:smile:"
    live.app.retry("h", rule="none", key="text", suppress=True)(lambda text: 1 / 0)(nasty)
    assert r"[bold]\x1b[2J:smile:" in live.cli("dlt", "list").stdout
    assert live.json("dlt", "list")[0]["key"] == nasty


def test_the_broker_keeps_its_data_needs_no_network_and_dies_with_its_parent(live):
    port = free_port()
    offline = {"KAFKA_RETRY_MAVEN_URL": f"http://127.0.0.1:{free_port()}"}
    there = {"bootstrap_servers": f"127.0.0.1:{port}"}
    for expected in "Created", "All topics exist":
        broker = live.spawn(*COMMAND, "broker", f"--port={port}", env=offline)
        broker.wait_for("Kafka is ready")
        assert expected in live.cli("topics", "create", **there).stdout
        assert "in use" in live.cli("broker", f"--port={port}", status=2).stderr
        children = psutil.Process(broker.pid).children(recursive=True)
        broker.kill()
        until(lambda c=children: not any(p.is_running() and p.status() != "zombie" for p in c))


def test_a_jar_with_another_checksum_is_refused(tmp_path, monkeypatch):
    for jar in fetch.jars("4.4.0"):
        fake = tmp_path / "mirror" / str(jar).partition("/kafka-retry/jars/")[2]
        fake.parent.mkdir(parents=True)
        fake.write_text("something else")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KAFKA_RETRY_MAVEN_URL", (tmp_path / "mirror").as_uri())
    with pytest.raises(Unavailable, match="checksum"):
        fetch.jars("4.4.0")
    assert not list(tmp_path.glob("cache/**/*.jar"))


def test_the_demo_shows_the_whole_story():
    shown = subprocess.check_output([*COMMAND, "demo"], text=True)
    for part in "waits in shop.retry.5s", "dead letter", "Replayed: 1", "attempt 5 succeeded":
        assert part in shown
    applied = re.findall(r"order (200[12]): (\w+) is applied", shown)
    assert applied == [
        (order, step) for order in ("2002", "2001") for step in ("created", "paid", "cancelled")
    ]


def test_users_get_the_broker_as_a_fixture(tmp_path):
    (tmp_path / "test_theirs.py").write_text("""
from kafka_retry import RetryApp

def test_it(embedded_kafka):
    app = RetryApp("theirs", bootstrap_servers=embedded_kafka.bootstrap_servers)
    app.retry("h")(lambda: None).submit()
    assert app.run_due() == 1
""")
    assert "1 passed" in subprocess.check_output([sys.executable, "-m", "pytest"], text=True)


def test_a_submit_is_in_history_though_its_process_ends_at_once(live):
    task_id = live.cli("submit", "flaky", '{"item": 1}', "--delay", "1h").stdout.strip()
    assert [event["kind"] for event in live.history(task_id)] == ["submitted"]


def test_history_says_why_a_task_is_held(live):
    task_id = live.app.send("flaky", {"item": "abc"})
    worker = live.worker("--sink")
    until(lambda: worker.metric("holds_total") >= 2)
    until(lambda: live.query("SELECT reason FROM kafka_retry_attempts"))
    (task,) = live.json("tasks", "show", task_id)
    (row,) = task["history"]
    assert (task["status"], task["arguments"]) == ("waiting", '{"item":"abc"}')
    assert row["outcome"] == "held" and "do not fit" in row["reason"]


def test_a_missing_destination_is_named(live):
    (live.folder / "kafka-retry.toml").write_text('[handlers.h]\ntopic = "nowhere"\nrule = "none"')
    live.app.send("h")
    live.cli("worker", "--once")
    assert re.match("nowhere at .* Unknown topic", live.dead()[0]["error_message"])
