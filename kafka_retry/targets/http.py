"""A handler that posts its arguments to a configured URL, signed as Standard Webhooks has it."""

import asyncio
import base64
import hmac
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from datetime import timedelta
from typing import Any
from urllib.parse import quote_from_bytes, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from kafka_retry import Provided
from kafka_retry.app import RetryApp
from kafka_retry.core.attempt import Attempt
from kafka_retry.core.errors import ConfigError, GiveUp, RetryAfter
from kafka_retry.core.hosts import is_loopback
from kafka_retry.handlers.payloads import Body
from kafka_retry.handlers.records import KafkaRecord
from kafka_retry.handlers.secrets import Stored
from kafka_retry.handlers.transient import parse_retry_after
from kafka_retry.observe import tracing
from kafka_retry.settings import TargetSettings
from kafka_retry.worker.execute.attempt import running_task

_REPLY_BYTES = 64 * 1024
# Far above the usual limits, since a success that cannot be read would be sent again.
_HEADER_BYTES, _MOST_HEADERS = 256 * 1024, 1000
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
    endpoint = _Endpoint(name, target)

    async def post() -> None:
        task, token = running_task()
        body = Stored(task["arguments"], task["secrets"]).whole().encode()
        status = await endpoint.post(task["task_id"], body, {"retry-token": token} if token else {})
        if token and status != 202:
            await app.aresolve(token)

    return post


def push(app: RetryApp, name: str, target: TargetSettings) -> Callable[..., Any]:
    """For a handler that consumes. The body is the record's value, and headers say where it is."""
    endpoint = _Endpoint(name, target)

    async def post(
        body: Body | None, record: KafkaRecord = Provided(), attempt: Attempt = Provided()
    ) -> None:
        place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
        headers = {f"kafka-{part}": str(value) for part, value in place.items()}
        if record.key is not None:
            headers["kafka-key"] = quote_from_bytes(record.key, safe="")
        await endpoint.post(attempt.task_id, body or b"", headers)

    return post


class _Endpoint:
    def __init__(self, name: str, target: TargetSettings) -> None:
        self._url, self._key = target.url or "", _signing_key(name, target)
        self._fixed = {"content-type": "application/json", "accept-encoding": "identity"}
        self._fixed |= {header.lower(): value for header, value in target.headers.items()}
        self._sessions, self._proxy = _Sessions(), _proxy_for(self._url)

    async def post(self, id: str, body: bytes, more_headers: dict[str, str]) -> int:
        """Returns the status of a success."""
        now = str(int(time.time()))
        headers = self._fixed | tracing.carrier() | {"idempotency-key": id, "webhook-id": id}
        headers |= more_headers | {"webhook-timestamp": now}
        if self._key:
            digest = hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        session = await self._sessions.get()
        try:
            async with session.post(
                self._url, data=body, headers=headers, allow_redirects=False, proxy=self._proxy
            ) as reply:
                text = await reply.content.read(_REPLY_BYTES)
        except aiohttp.ClientError as error:  # whose text may hold the URL, and so a credential
            cause = getattr(error, "strerror", None) or "the request failed"
            raise HttpError(f"{type(error).__name__}: {cause}") from None
        _check(reply.status, reply.headers.get("retry-after", ""), text)
        return reply.status


def _proxy_for(url: str) -> str | None:
    """aiohttp's own `trust_env` would also send the passwords in ~/.netrc."""
    parts = urlsplit(url)
    if is_loopback(parts.hostname) or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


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
    except KeyError, ValueError:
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
                max_line_size=_HEADER_BYTES,
                max_field_size=_HEADER_BYTES,
                max_headers=_MOST_HEADERS,
            ) as session:
                yield session
        finally:
            self._open.pop(loop, None)
