"""Who may ask: a token or loopback, no other site's page, and no writes when read-only."""

import base64
import hmac
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from kafka_retry.core.hosts import is_loopback


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, read_only: bool, trusted: bool) -> None:
        self._app, self._token, self._read_only, self._trusted = app, token, read_only, trusted

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_probe = scope.get("path") == f"{scope.get('root_path', '')}/healthz"
        if scope["type"] == "http" and not is_probe and (refusal := self._refusal(scope)):
            status, why = refusal
            challenge = {"www-authenticate": 'Basic realm="kafka-retry"'} if status == 401 else None
            await JSONResponse({"error": why}, status, challenge)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if self._token:
            scope["kafka_retry.user"], offered = _credentials(headers.get("authorization", ""))
            if not hmac.compare_digest(offered.encode(), self._token.encode()):
                return 401, "give the token, as a bearer token or as the password"
        elif not (self._trusted or _is_local(scope, headers)):
            return 403, "without a token, only requests to and from localhost are answered"
        if scope["method"] in ("GET", "HEAD"):
            return None
        if self._read_only:
            return 403, "this server is read-only"
        return (403, "the request came from another site") if _is_cross_site(headers) else None


def _credentials(authorization: str) -> tuple[str, str]:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(value).decode().partition(":")
            return user[:64], password
    return "", value.strip() if scheme.lower() == "bearer" else ""


def _is_local(scope: Scope, headers: Headers) -> bool:
    """The Host header too, since an attacker's name can be made to resolve to 127.0.0.1."""
    try:
        named = urlsplit(f"//{headers.get('host', '')}").hostname
    except ValueError:
        return False
    return is_loopback(named) and is_loopback((scope.get("client") or [None])[0])


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send one of these with every write, and no page can forge them."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
