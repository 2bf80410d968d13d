"""The `dlt` commands, on ours and on other frameworks' topics."""

import json
import os
import pty
import subprocess
import time

import pytest
from pydantic import SecretStr

from kafka_retry import GiveUp
from kafka_retry.core.decide import bury
from kafka_retry.core.event import new_task
from kafka_retry.keyring import new_key
from kafka_retry.wire.codec import decode
from kafka_retry.wire.ids import new_id
from tests.support.deployment import COMMAND
from tests.support.waiting import until


def kill(live, count, handler="flaky", **fields):
    def dead(item):
        task = new_task(new_id(), handler, str(item), f'{{"item":{item}}}', time.time())
        return bury(task, "a reason", new_id(), time.time()) | fields

    live.app._runtime.sender.send(events := [dead(item) for item in range(count)])
    return [event["task_id"] for event in events]


def resent(live):
    return sorted(decode(record.value())["task_id"] for record in live.records(live.topics.replay))


def test_one_filter_serves_every_command(live):
    old = kill(live, 3, error_type="TimeoutError", at=time.time() - 3 * 3600)
    kill(live, 5, error_type="OSError", error_message="Connection RESET", lane="eu")
    other = kill(live, 2, handler="other")
    groups = [(g["handler"], g["error"], g["count"]) for g in live.json("dlt", "summary")]
    assert groups == [
        ("flaky", "OSError", 5),
        ("flaky", "TimeoutError", 3),
        ("other", "a reason", 2),
    ]
    assert "Dead letters: 10" in live.cli("dlt", "summary").stdout

    assert len(live.json("dlt", "list", "--error", "reset", "--lane", "eu", "--limit", "4")) == 4
    assert live.json("dlt", "show", "--handler", "other", "--key", "1")[0]["task_id"] == other[1]
    assert '{"item":2}' in live.cli("dlt", "show", old[2]).stdout
    export = live.cli("dlt", "export", "--until", "2 hours ago")
    assert {json.loads(line)["task_id"] for line in export.stdout.splitlines()} == set(old)
    assert export.stderr.startswith("Until 20")

    assert live.json("dlt", "replay", "--since", "2h", "--dry-run") == [{"would_replay": 7}]
    assert "would discard 10; add --yes" in live.cli("dlt", "discard", status=2).stderr
    assert live.json("dlt", "discard", "--error", "timeout", "--yes") == [{"discarded": 3}]
    assert len(live.dead()) == 7 and resent(live) == []
    assert "discarded" in [event["kind"] for event in live.history(old[0])]


@pytest.mark.parametrize(("answer", "status", "left"), [(b"n\n", 1, 3), (b"y\n", 0, 0)])
def test_a_bulk_replay_asks_first(live, answer, status, left):
    kill(live, 3)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    options = {"env": live.environment(), "stdin": terminal, "capture_output": True, "text": True}
    done = subprocess.run([*COMMAND, "dlt", "replay"], **options)
    assert (done.returncode, len(live.dead())) == (status, left) and "Replay 3?" in done.stderr


def test_a_replay_that_is_interrupted_or_overtaken_sends_each_letter_once(live):
    ids = kill(live, 3000)

    def slow_replay():
        sent = live.writes(live.topics.replay)
        process = live.spawn(*COMMAND, "dlt", "replay", "--yes", "--rate", "50")
        until(lambda: live.writes(live.topics.replay) > sent + 20)
        return process

    interrupted = slow_replay()
    interrupted.terminate()
    assert interrupted.wait() != 0
    overtaken = slow_replay()
    live.cli("dlt", "replay", "--yes")
    assert overtaken.wait() == 0, overtaken.log
    assert resent(live) == sorted(ids) and live.dead() == []


def test_a_paced_replay_stops_at_the_end_as_it_stood(live):
    live.send_all("flaky", ({"item": item, "failures": 9} for item in range(20)), rule="none")
    live.worker()
    until(lambda: len(live.dead()) == 20)
    assert live.json("dlt", "replay", "--yes", "--rate", "10") == [{"replayed": 20}]
    until(lambda: [dead["generation"] for dead in live.dead()] == [1] * 20)
    replays = [event for event in live.history() if event["kind"] == "replayed"]
    assert len(replays) == 20 and all("@" in event["actor"] for event in replays)
    assert replays[-1]["at"] - replays[0]["at"] > 1.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_repair_by_export_edit_and_replay(live, encoding):
    live.given["encryption_keys"], ran = new_key(), []

    @live.app.retry("mail", suppress=True)
    def mail(address: str, token: SecretStr):
        if "@" not in address:
            raise GiveUp
        ran.append((address, token.get_secret_value()))

    mail("zoë", SecretStr("hunter2"))
    file = live.folder / "dead.jsonl"
    live.cli("dlt", "export", "--output", str(file))
    assert "hunter2" not in file.read_text()
    record = json.loads(file.read_text())
    record["arguments"]["address"] = "zoë@example.com"
    good = json.dumps(record, ensure_ascii=False)

    for bad, cause in (good[:-1], "not JSON"), (good, "line 2 has the same task"):
        file.write_text(f"\n{good}\n{bad}\n")
        refusal = live.cli("dlt", "replay", "--from-file", str(file), "--yes", status=2).stderr
        assert "line 3: " in refusal and cause in refusal and resent(live) == []

    file.write_bytes(f"\r\n{good}\r\n \r\n".encode(encoding))
    for sent in 1, 0:
        assert live.json("dlt", "replay", "--from-file", str(file), "--yes") == [{"replayed": sent}]
    live.app.run_due()
    assert ran == [("zoë@example.com", "hunter2")]
    live.sink()
    until(lambda: live.statuses() == {"succeeded": 1})
    shown = live.cli("tasks", "show", record["task_id"]).stdout
    assert '"zoë",' in shown and "Arguments after" in shown and "hunter2" not in shown
