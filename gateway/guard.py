"""Decides which requests reach the routes: the token, and the Host and Origin of a browser."""

from functools import partial
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .login_sessions import TOKEN_PREFIX
from .signin import Keys, get_bearer_token, get_cookie, too_many

SIGNED_IN = "missionlog.signed_in"  # in the scope
# All but the first two check for themselves: an agent comes with a ticket in place of the token.
_OPEN = {
    "/health",
    "/api/auth/login",
    "/process",
    "/tool/read_file",
    "/tool/echo",
    "/api/agent/result",
}
_DOOR = {"/", "/favicon.ico", "/ui/signin", "/ui/sandbox", "/ui/signout"}  # these hold no data
_REVOKING_PATHS = {"/api/auth/logout", "/ui/signout", "/ui/session"}  # they outlast their session
_PAGES = {"/docs", "/redoc"}  # here a browser is asked for `admin` and the token


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys | None, first_gateway: ASGIApp | None) -> None:
        """With no keys, any program on this machine may call, but no web page.

        On another node, `first_gateway` gets each request that has a session token or a cookie.
        """
        self._app, self._keys, self._first_gateway = app, keys, first_gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app if scope["type"] == "lifespan" else self._select_handler(scope)
        await handler(scope, receive, send)

    def _find_session_handler(self, scope: Scope, token: str, cookie: str) -> ASGIApp | None:
        if not (token.startswith(TOKEN_PREFIX) or cookie):
            return None
        if not (sessions := self._keys and self._keys.sessions):
            return self._first_gateway
        if not (session := sessions.find_by_token(token) or sessions.find_by_cookie(cookie)):
            return None
        if scope["path"] in _REVOKING_PATHS:
            return self._app
        return partial(sessions.serve_request, session, self._app)

    def _select_handler(self, scope: Scope) -> ASGIApp:
        headers = Headers(scope=scope)
        scope[SIGNED_IN] = True
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin is not None and origin.partition("://")[2] != host:
            return JSONResponse({"detail": "Requests from another origin are refused."}, 403)
        if not self._keys:
            if is_loopback(_hostname(host)):
                return self._app
            return JSONResponse({"detail": "Without a token, the Host must be loopback."}, 403)
        caller = (scope.get("client") or [""])[0]
        if self._keys.admits(authorization := headers.get("authorization", ""), caller):
            return self._app
        path = scope["path"]
        paged = f"{path}/".startswith("/ui/")
        cookie = get_cookie(Request(scope)) if paged else ""
        if handler := self._find_session_handler(scope, get_bearer_token(authorization), cookie):
            return handler
        scope[SIGNED_IN] = False
        if path in _OPEN or path in _DOOR:
            return self._app
        if paged and "text/html" in headers.get("accept", ""):
            wanted = f"{path}?{scope['query_string'].decode('latin-1')}".rstrip("?")
            return RedirectResponse(f"/ui/signin?next={quote(wanted)}", 303)
        if self._keys.headers.holds(caller):
            return too_many()
        detail = "Send 'Authorization: Bearer TOKEN'. The token is in .missionlog/token."
        challenge = 'Basic realm="Missionlog"' if scope["path"] in _PAGES else "Bearer"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": challenge})
