"""HTTP handlers from `kafka-retry.toml`, on the stock worker."""

import base64
import json
import time
from collections import Counter
from email.utils import formatdate

from standardwebhooks import Webhook

from kafka_retry.embedded.broker import free_port
from tests.support.http import Endpoint
from tests.support.waiting import until

SECRET = f"whsec_{base64.b64encode(b'k' * 24).decode()}"


def stock_worker(live, url, more=""):
    config = f'[handlers.hook]\nurl = "{url}"\nsecret_env = "HOOK"\nrule = "0s"\n{more}\n'
    (live.folder / "kafka-retry.toml").write_text(config)
    return live.spawn(*live.command, "worker", env={"HOOK": SECRET})


def outcomes(live, task_id):
    return [event["outcome"] for event in live.history(task_id) if event["outcome"]]


def test_each_status_has_its_meaning_and_requests_are_signed_and_pooled(live):
    calls = Counter()

    def answer(request):
        status = Webhook(SECRET).verify(request.body, request.headers)["status"]
        calls[request.headers["idempotency-key"]] += 1
        if calls[request.headers["idempotency-key"]] > 1:
            return 204
        return status, {"Location": f"{hook.url}/elsewhere"}, b"x" * (10**7 if status == 400 else 9)

    with Endpoint(answer) as hook:
        worker = stock_worker(live, f"{hook.url}/in", "concurrency = 1")
        decoy = {"url": f"{hook.url}/chosen"}
        ids = {
            s: live.app.send("hook", {"status": s} | decoy) for s in (200, 302, 400, 408, 429, 503)
        }
        until(lambda: calls.total() == 9 and live.settled())
        worker.stop()
    assert {status: outcomes(live, task_id) for status, task_id in ids.items()} == {
        200: ["succeeded"],
        **{status: ["gave_up"] for status in (302, 400)},
        **{status: ["failed", "succeeded"] for status in (408, 429, 503)},
    }
    assert {request.path for request in hook.requests} == {"/in"}
    assert len({request.client_port for request in hook.requests}) <= 2  # the huge reply ends one
    assert max(len(dead["error_message"]) for dead in live.dead()) < 400
    assert "Unclosed" not in worker.log


def test_retry_after_in_both_forms(live):
    forms = {"seconds": "600", "date": formatdate(time.time() + 600, usegmt=True)}
    with Endpoint(lambda r: (429, {"Retry-After": forms[json.loads(r.body)["form"]]}, b"")) as hook:
        stock_worker(live, hook.url)
        for form in forms:
            live.app.send("hook", {"form": form})
        until(lambda: len([e for e in live.history() if e["outcome"]]) == 2)
    assert all(500 < e["due_at"] - e["at"] <= 601 for e in live.history() if e["outcome"])


def test_a_network_error_is_retried_and_shows_no_credential(live):
    stock_worker(live, f"http://user:hunter2@127.0.0.1:{free_port()}/?key=hunter2")
    live.app.send("hook")
    (dead,) = until(live.dead)
    assert dead["attempt"] == 2 and "hunter2" not in str(dead)


def test_202_can_mean_that_the_result_comes_later(live):
    with Endpoint(lambda request: json.loads(request.body)["status"]) as hook:
        stock_worker(live, hook.url, "late_result = true")
        later, at_once = (live.app.send("hook", {"status": status}) for status in (202, 200))
        until(lambda: outcomes(live, at_once) == ["succeeded"] and len(hook.requests) == 2)
        assert outcomes(live, later) == []
        (token,) = (
            r.headers["retry-token"] for r in hook.requests if later in r.headers["retry-token"]
        )
        live.app.resolve(token)
        until(lambda: outcomes(live, later) == ["succeeded"])


def test_a_wrong_declaration_is_named(live):
    for text, cause in [
        ('url = "ftp://x"', "handlers.hook.url"),
        ('url = "http://127.0.0.1"\nrul = "1s"', "handlers.hook.rul"),
        ('url = "http://127.0.0.1"\nsecret_env = "UNSET"', "UNSET must hold a secret"),
    ]:
        (live.folder / "kafka-retry.toml").write_text(f"[handlers.hook]\n{text}\n")
        assert cause in live.cli("worker", status=2).stderr


def test_a_proxy_is_used_and_a_success_may_have_huge_headers(live):
    """The partner's name is never looked up: the proxy, which is on loopback, answers for it."""
    with Endpoint(lambda _: (200, {"Set-Cookie": "x" * 100_000}, b"")) as proxy:
        (live.folder / "kafka-retry.toml").write_text(
            '[handlers.h]\nurl = "http://partner.invalid/in"'
        )
        env = dict.fromkeys(("http_proxy", "HTTP_PROXY"), proxy.url) | {
            "no_proxy": "",
            "NO_PROXY": "",
        }
        task_id = live.app.send("h")
        live.spawn(*live.command, "worker", env=env)
        assert until(lambda: outcomes(live, task_id)) == ["succeeded"]
    assert [request.path for request in proxy.requests] == ["http://partner.invalid/in"]


def test_https_asks_the_proxy_for_a_tunnel(live):
    with Endpoint(lambda _: 503) as proxy:
        config = '[handlers.h]\nurl = "https://partner.invalid/in"\nrule = "0s"'
        (live.folder / "kafka-retry.toml").write_text(config)
        env = dict.fromkeys(("https_proxy", "HTTPS_PROXY"), proxy.url)
        live.app.send("h")
        live.spawn(*live.command, "worker", env=env | {"no_proxy": "", "NO_PROXY": ""})
        until(live.dead)
    assert [request.path for request in proxy.requests] == ["partner.invalid:443"] * 2
