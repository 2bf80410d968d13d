import sys
from collections import Counter

import pytest
import requests

from kafka_retry.embedded.broker import free_port
from tests.support.deployment import ROOT
from tests.support.http import Endpoint
from tests.support.waiting import until

SERVERS = {
    "fastapi": "uvicorn service:api --port={port}",
    "django": "gunicorn --preload --workers=2 --bind=127.0.0.1:{port} service:wsgi",
}


@pytest.mark.parametrize("framework", SERVERS)
def test_the_example_service_retries_its_webhook(live, framework):
    calls = Counter()

    def fail_at_first(request):
        calls[key := request.headers["idempotency-key"]] += 1
        return 503 if calls[key] == 1 else 200

    port = free_port()
    live.given["topic_template"] = live.given["group_template"] = (
        live.namespace + ".{namespace}.{name}"
    )
    with Endpoint(fail_at_first) as hook:
        env = {"WEBHOOK_URL": hook.url, "PYTHONPATH": f"{ROOT}:{ROOT}/examples/{framework}_service"}
        server = live.spawn(
            sys.executable, "-m", *SERVERS[framework].format(port=port).split(), env=env
        )
        if framework == "django":
            live.worker(app="service:app", env=env)
        server.wait_for("running on|Booting worker")
        for order in range(6):
            reply = requests.post(
                f"http://127.0.0.1:{port}/orders", json={"id": order, "item": "x"}
            )
            assert reply.json() == {"webhook": "will be retried"}
        until(lambda: list(calls.values()) == [2] * 6)
    server.terminate()
    server.wait(30)
