"""Who may ask what. It stands before every route, so that none can forget it."""

import base64
import hmac
import re
from collections import Counter
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calwatch.service.logs import TOKEN_VARIABLE

PROBES = ("/healthz", "/readyz")
"""Open to all, since an orchestrator's probe has no token. They name no model and no figure."""

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_RELAYED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_ANSWER_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass(frozen=True)
class Access:
    token: str | None = field(repr=False)
    exposed: bool
    """Whether the daemon listens off loopback."""

    def check(self, method: str, headers: Headers) -> None:
        reading = method in ("GET", "HEAD")
        if _from_another_site(headers, reading):
            raise HTTPException(HTTPStatus.FORBIDDEN, "pages of other sites may not call calwatch")
        if reading and not self.exposed and _addressed_locally(headers):
            return
        if self.token is None:
            what = "reading other than at 127.0.0.1 or localhost" if reading else "writing"
            remedy = f"start the daemon with {TOKEN_VARIABLE} set"
            raise HTTPException(HTTPStatus.FORBIDDEN, f"{what} needs a token; {remedy}")
        # A browser attaches a Basic login to any page's request, so that one never writes.
        if not hmac.compare_digest(_offered(headers, basic=reading), self.token.encode()):
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "send the daemon's token as `Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": 'Basic realm="calwatch"' if reading else "Bearer"},
            )


class Guard:
    def __init__(self, app: ASGIApp, access: Access, responses: Counter[int]) -> None:
        self._app, self._access, self._responses = app, access, responses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._responses[int(message["status"])] += 1
                headers = MutableHeaders(scope=message)
                for name, value in _ANSWER_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        try:
            if scope["path"] not in PROBES:
                self._access.check(scope["method"], Headers(scope=scope))
            if b"%00" in scope["query_string"] or "\0" in scope["path"]:
                raise HTTPException(HTTPStatus.BAD_REQUEST, "the URL holds a NUL character")
        except HTTPException as refusal:
            app = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        await app(scope, receive, answer)


def _from_another_site(headers: Headers, reading: bool) -> bool:
    """Following a link, as from a chat message, is allowed: the linking page sees nothing."""
    if site := headers.get("sec-fetch-site"):
        link = reading and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not link
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _addressed_locally(headers: Headers) -> bool:
    """Not under a name that a web page has pointed at 127.0.0.1, and not through a proxy."""
    relayed = any(name in headers for name in _RELAYED)
    return bool(_LOOPBACK_HOST.fullmatch(headers.get("host", ""))) and not relayed


def _offered(headers: Headers, basic: bool) -> bytes:
    scheme, _, credential = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credential.strip().encode("latin-1")
    if scheme.lower() == "basic" and basic:
        try:
            return base64.b64decode(credential).partition(b":")[2]
        except ValueError:
            pass
    return b""
