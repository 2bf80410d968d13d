"""A handler that posts its arguments to a configured URL, signed as Standard Webhooks has it."""

import asyncio
import base64
import hmac
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from datetime import timedelta
from typing import Any

import aiohttp

from kafka_retry.app import RetryApp
from kafka_retry.core.errors import ConfigError, GiveUp, RetryAfter
from kafka_retry.handlers.secrets import Stored
from kafka_retry.handlers.transient import parse_retry_after
from kafka_retry.observe import tracing
from kafka_retry.settings import TargetSettings
from kafka_retry.worker.execute.attempt import running_task

_REPLY_BYTES = 64 * 1024
_QUOTED = 300
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)  # the handler's has the rest


class HttpError(Exception):
    pass


class HttpRetryAfter(RetryAfter):
    def __init__(self, delay: timedelta, message: str) -> None:
        super().__init__(delay)
        self.args = (message,)


RETRYABLE = HttpError, OSError


def webhook(
    app: RetryApp, name: str, target: TargetSettings
) -> Callable[[], Coroutine[Any, Any, None]]:
    key = _signing_key(name, target)
    fixed = {"content-type": "application/json", "accept-encoding": "identity"}
    fixed |= {header.lower(): value for header, value in target.headers.items()}
    sessions = _Sessions()

    async def post() -> None:
        task, token = running_task()
        body = Stored(task["arguments"], task["secrets"]).whole().encode()
        id, now = task["task_id"], str(int(time.time()))
        headers = fixed | tracing.carrier() | {"idempotency-key": id, "webhook-id": id}
        headers["webhook-timestamp"] = now
        if key:
            digest = hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        if token:
            headers["retry-token"] = token
        session = await sessions.get()
        try:
            async with session.post(
                target.url or "", data=body, headers=headers, allow_redirects=False
            ) as reply:
                text = await reply.content.read(_REPLY_BYTES)
        except aiohttp.ClientError as error:  # whose text may hold the URL, and so a credential
            cause = getattr(error, "strerror", None) or "the request failed"
            raise HttpError(f"{type(error).__name__}: {cause}") from None
        _check(reply.status, reply.headers.get("retry-after", ""), text)
        if token and reply.status != 202:
            await app.aresolve(token)

    return post


def _check(status: int, retry_after: str, text: bytes) -> None:
    if 200 <= status < 300:
        return
    message = f"HTTP {status} {text[:_QUOTED].decode(errors='replace')}".strip()
    if status not in (408, 429) and status < 500:
        raise GiveUp(message)
    if (delay := parse_retry_after(retry_after)) is not None:
        raise HttpRetryAfter(timedelta(seconds=delay), message)
    raise HttpError(message)


def _signing_key(name: str, target: TargetSettings) -> bytes | None:
    if not target.secret_env:
        return None
    try:
        secret = os.environ[target.secret_env].strip().removeprefix("whsec_")
        if key := base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True):
            return key
    except (KeyError, ValueError):
        pass
    raise ConfigError(f"handler {name!r}: {target.secret_env} must hold a secret, as whsec_BASE64")


class _Sessions:
    """One pool of connections for each event loop, closed when the loop is."""

    def __init__(self) -> None:
        self._open: dict[object, tuple[aiohttp.ClientSession, object]] = {}

    async def get(self) -> aiohttp.ClientSession:
        if (loop := asyncio.get_running_loop()) not in self._open:
            keeper = self._keep(loop)
            self._open[loop] = await anext(keeper), keeper
        return self._open[loop][0]

    async def _keep(self, loop: object) -> AsyncIterator[aiohttp.ClientSession]:
        try:
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # the handler's concurrency is the limit
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                timeout=_REQUEST_TIMEOUT,
            ) as session:
                yield session
        finally:
            self._open.pop(loop, None)
