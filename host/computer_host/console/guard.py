"""Decides who may ask, and tells browsers what they may do with the answer."""

import hmac
import secrets
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .responses import Json, refuse

_REFUSED = Path(__file__).with_name("static") / "refused.html"
_READS = ("GET", "HEAD")
_POLICY = (
    "default-src 'none'; script-src {origin}/static/; style-src {origin}/static/; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Everything needs the token, except share links and the page itself, which holds no data.

    No cookie is set or read, because a browser sends a host's cookies to all of its ports. The page
    keeps the token in its storage, which belongs to one port, and sends it as a header. An image or
    a download can carry no header, so the page signs its address with the token. A signed address
    that leaks, as a PDF's script can leak its own, gives only what that address does.
    """

    def __init__(self, app: ASGIApp, *, token: str, port: int) -> None:
        self._app = app
        self._token = token
        suffix = "" if port == 80 else f":{port}"
        self._hosts = (f"127.0.0.1{suffix}", f"localhost{suffix}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = HTTPConnection(scope), scope["path"]
        host = request.headers.get("host", "").lower()
        if host not in self._hosts:
            detail = f"The Host header must be {' or '.join(self._hosts)}."
            return await refuse(Json({"detail": detail}, 403), scope, receive, send)
        # A share link is its own credential, and has its own headers.
        is_http = scope["type"] == "http"
        if is_http and path.startswith("/shares/"):
            return await self._app(scope, receive, send)

        refusal: Response | None = None
        added = _HEADERS | {"Content-Security-Policy": _POLICY.format(origin=f"http://{host}")}
        if _is_foreign(request, f"http://{host}"):
            refusal = Json({"detail": "Requests from other origins are refused."}, 403)
        elif not (self._has_token(request) or self._is_signed(request) or _is_public(request)):
            refusal = _unauthorized(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in added.items():
                    headers.setdefault(name, value)
            await send(message)

        if refusal:
            return await refuse(refusal, scope, receive, send_with_headers)
        return await self._app(scope, receive, send_with_headers)

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = (
            request.query_params.get("token"),
            bearer.strip() if scheme.lower() == "bearer" else None,
            *offered_protocols(request),  # A page can set no header on a WebSocket.
        )
        return any(_matches(each, self._token) for each in offered)

    def _is_signed(self, request: HTTPConnection) -> bool:
        scope = request.scope
        query, _, signature = scope["query_string"].rpartition(b"&signature=")
        expected = hmac.digest(self._token.encode(), scope["raw_path"] + b"?" + query, "sha256")
        is_read = scope.get("method") in _READS
        return is_read and secrets.compare_digest(signature, expected.hex().encode())


def _is_public(request: HTTPConnection) -> bool:
    path: str = request.scope["path"]
    # Given a wrong token, the page would store it over the right one.
    is_page = path == "/" and "token" not in request.query_params
    return request.scope["type"] == "http" and (is_page or path.startswith("/static/"))


def offered_protocols(request: HTTPConnection) -> list[str]:
    """Older versions of uvicorn leave the header's list unsplit in the scope."""
    offered = request.headers.get("sec-websocket-protocol", "")
    return [each.strip() for each in offered.split(",")]


def _unauthorized(request: HTTPConnection) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(_REFUSED.read_bytes(), 401, headers)
    detail = "The token is missing or wrong. Use the address that `computer serve` printed."
    return Json({"detail": detail}, 401, headers)


def _is_foreign(request: HTTPConnection, origin: str) -> bool:
    if request.headers.get("origin", origin) != origin:
        return True
    # Images, scripts and links carry no Origin. A link to the page is the one harmless case.
    opens_page = (
        request.scope["path"] == "/" and request.headers.get("sec-fetch-dest") == "document"
    )
    site = request.headers.get("sec-fetch-site", "none")
    return site not in ("none", "same-origin") and not opens_page


def _matches(offered: str | None, secret: str) -> bool:
    return offered is not None and offered.isascii() and secrets.compare_digest(offered, secret)
