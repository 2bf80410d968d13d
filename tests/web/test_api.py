import pytest
import requests
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from kafka_retry import current_attempt
from kafka_retry.embedded.broker import free_port
from kafka_retry.keyring import new_key
from kafka_retry.web import web_app
from tests.support.waiting import until

TOKEN = "a-token-of-some-length"


def test_failures_go_in_and_their_state_comes_out(live, serve):
    live.given["encryption_keys"] = new_key()
    url = serve()
    one = {"handler": "flaky", "arguments": {"item": 0}, "error": {"type": "Timeout"}, "id": 7}
    task_id = requests.post(f"{url}/api/tasks", json=one).json()["task_id"]
    batch = [
        {"handler": "flaky", "arguments": {"item": n, "padding": "hunter2"}, "secrets": ["padding"]}
        for n in (1, 2)
    ]
    reply = requests.post(f"{url}/api/tasks", json=batch)
    assert (reply.status_code, len(reply.json()["task_ids"])) == (202, 2)
    assert live.writes(live.topics.inbox) == 3  # already, since the answer waits for the broker

    live.worker("--sink")
    until(lambda: live.statuses() == {"succeeded": 3})
    task = requests.get(f"{url}/api/tasks/{task_id}").json()
    assert [(row["outcome"], row["error_type"]) for row in task["history"]] == [
        ("failed", "Timeout"),
        ("succeeded", None),
    ]
    assert "hunter2" not in str(live.history())
    assert requests.get(f"{url}/api/tasks/nothing").status_code == 404
    assert set(requests.get(f"{url}/openapi.json").json()["paths"]) >= {
        "/api/tasks",
        "/api/results",
    }


def test_a_late_result_over_http(live, serve):
    tokens = []
    live.app.retry("h", late_result=True)(lambda: tokens.append(current_attempt().token))()
    result = {"token": tokens[0], "error": "no such account", "give_up": True}
    assert requests.post(f"{serve()}/api/results", json=result).status_code == 202
    live.app.run_due()
    assert live.dead()[0]["error_message"] == "no such account"


def test_a_bad_body_is_refused_by_its_field(live, serve):
    url, good = f"{serve()}/api/tasks", {"handler": "h"}
    for body, message in [
        ({}, "handler: Field required"),
        (good | {"argumnets": {}}, "argumnets: Extra"),
        ([good, good | {"arguments": []}], "1.arguments: "),
        (good | {"delay": "5"}, "delay: '5' is not a duration"),
        (good | {"arguments": {"big": "x" * 950_000}}, "the parameter 'big' cannot be stored"),
        ([good] * 1001, "at most 1000"),
    ]:
        reply = requests.post(url, json=body)
        assert reply.status_code == 422 and message in reply.json()["error"]
    as_json = {"content-type": "application/json"}
    assert "not JSON" in requests.post(url, data="{", headers=as_json).json()["error"]
    assert requests.post(url, data=iter([b" " * 2**20] * 5), headers=as_json).status_code == 413
    assert requests.post(url, data='{"handler": "h"}').status_code == 415
    assert live.topics.inbox not in live.admin.list_topics().topics


def test_without_kafka_nothing_is_accepted(serve):
    url = serve(bootstrap_servers=f"127.0.0.1:{free_port()}", publish_timeout="300ms")
    assert requests.post(f"{url}/api/tasks", json={"handler": "h"}).status_code == 503


def test_other_addresses_need_a_token(live, serve):
    assert "needs the setting token" in live.cli("serve", "--host", "0.0.0.0", status=2).stderr
    url = serve(token=TOKEN)
    assert [
        requests.get(f"{url}{path}").status_code for path in ("/", "/openapi.json", "/healthz")
    ] == [401, 401, 200]
    assert requests.get(url, auth=("anyone", "wrong")).status_code == 401
    assert requests.get(url, auth=("anyone", TOKEN)).ok
    assert requests.get(f"{url}/openapi.json", headers={"authorization": f"Bearer {TOKEN}"}).ok


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"origin": "http://elsewhere.example"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_another_sites_page_can_change_nothing(live, headers):
    live.create_topics()
    client = TestClient(web_app(live.app.settings), "http://127.0.0.1", client=("127.0.0.1", 1))
    assert (
        client.post(
            "/handlers", data={"handler": "h", "action": "pause"}, headers=headers
        ).status_code
        == 403
    )
    assert client.post("/handlers", data={"handler": "h", "action": "pause"}).status_code == 200


def test_mounted_in_another_app_and_read_only(live):
    def client(**options):
        mounted = Mount("/retries", web_app(live.app.settings, **options))
        return TestClient(Starlette(routes=[mounted]), "http://shop.example")

    assert client().get("/retries/").status_code == 403
    reader = client(authenticated=True, read_only=True)
    assert 'href="/retries/tasks"' in reader.get("/retries/").text
    assert reader.get("/retries/static/style.css").status_code == 200
    for path in "/retries/handlers", "/retries/api/tasks":
        assert reader.post(path, json={}).json() == {"error": "this server is read-only"}
