"""A Django project in one file. Its workers run apart from the web processes.

WEBHOOK_URL=https://example.com/hook gunicorn --preload --workers 2 service:wsgi
WEBHOOK_URL=https://example.com/hook kafka-retry worker service:app
"""

import json
import os
from collections.abc import Iterator

import requests
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from django.http import HttpRequest, JsonResponse
from django.urls import path

from kafka_retry import Attempt, Provided, RetryApp, transient

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost", "127.0.0.1"])
wsgi = get_wsgi_application()  # which also sets Django up for the worker

app = RetryApp("webhooks")


@app.around()
def fresh_connections(_: Attempt) -> Iterator[None]:
    """What Django does around a request."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


@app.retry("notify", on=transient, rule="1s,30s,5m", key="order_id", suppress=True)
def notify(order_id: int, attempt: Attempt = Provided()) -> bool:
    headers = {"Idempotency-Key": attempt.task_id}
    url = os.environ["WEBHOOK_URL"]
    requests.post(url, json={"id": order_id}, headers=headers, timeout=10).raise_for_status()
    return True


def place(request: HttpRequest) -> JsonResponse:
    delivered = notify(json.loads(request.body)["id"])
    return JsonResponse({"webhook": "delivered" if delivered else "will be retried"})


urlpatterns = [path("orders", place)]
