"""Who is let in: the API token, signing in and out, and a rate limit on wrong credentials."""

import base64
import hmac
from datetime import UTC, datetime
from zlib import crc32

from cachetools import TTLCache
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from ..events import Json
from .login_sessions import LoginSession, LoginSessions
from .wire import answer, document_of, takes

LIFETIME = 12 * 3_600  # of a session token, in seconds
WINDOW = 60
_LONGEST_GUESS = 64  # a longer credential is a ticket or a session token, and no guess would hit it

router = APIRouter()


class Login(BaseModel):
    username: str
    password: str


class _Brake:
    def __init__(self, most: int) -> None:
        self._most = most
        self._misses = TTLCache[str, set[object]](100_000, WINDOW)

    def holds(self, caller: str) -> bool:
        return len(self._misses.get(caller, ())) >= self._most

    def miss(self, caller: str, guess: object) -> None:
        self._misses.setdefault(caller, set()).add(guess)


class Keys:
    def __init__(self, token: str, sessions: LoginSessions | None) -> None:
        """`sessions` is None on another node, since only the first gateway stores them."""
        self._token, self.sessions = token.encode(), sessions
        self._forms = {"bearer": self._token, "basic": base64.b64encode(b"admin:" + self._token)}
        # A client with a stale token sends the same one again, and must not lock others out.
        self.logins, self.headers = _Brake(5), _Brake(100)

    def admits(self, authorization: str, caller: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        expected, given = self._forms.get(scheme.lower()), given.strip()
        if not expected:
            return False
        braked = self.headers.holds(caller)
        matches = not braked and hmac.compare_digest(given.encode("latin-1"), expected)
        if matches:
            return True
        if len(given) <= _LONGEST_GUESS and not braked:
            self.headers.miss(caller, hash(given))
        return False

    def check_login(self, login: Login, caller: str) -> bool:
        password = login.password.encode(errors="replace")
        if hmac.compare_digest(password, self._token) and login.username == "admin":
            return True
        self.logins.miss(caller, object())
        return False


def cookie_of(host: str) -> str:
    """Browsers share cookies among a host's ports, so each server's has its own name."""
    return f"missionlog-{crc32(host.encode(errors='replace')):08x}"


def get_bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def get_cookie(request: Request) -> str:
    return request.cookies.get(cookie_of(request.headers.get("host", "")), "")


def _get_sessions(request: Request) -> LoginSessions | None:
    keys: Keys | None = request.app.state.keys
    return keys.sessions if keys else None


def _find_bearer_session(request: Request) -> LoginSession | None:
    token = get_bearer_token(request.headers.get("authorization", ""))
    return sessions.find_by_token(token) if (sessions := _get_sessions(request)) else None


def _revoke_cookie_session(request: Request) -> None:
    sessions = _get_sessions(request)
    if sessions and (session := sessions.find_by_cookie(get_cookie(request))):
        sessions.revoke_session(session)


def too_many() -> Response:
    detail = "Too many wrong tokens came from this address. Wait a minute."
    return answer({"detail": detail}, 429, {"Retry-After": str(WINDOW)})


@router.post("/api/auth/login", response_model=Json, openapi_extra=takes(Login))
async def login(request: Request) -> Response:
    """Give `admin` and the token, and get a token that expires."""
    given, caller = await document_of(request, Login, limit=8_192), request.client
    keys: Keys | None = request.app.state.keys
    if keys is None or keys.sessions is None:
        return answer({"token": "none", "expires_at": None})
    if keys.logins.holds(address := caller.host if caller else ""):
        return too_many()
    if not keys.check_login(given, address):
        return answer({"detail": "The user is admin, and the password is the token."}, 401)
    token, expiry_time = keys.sessions.create_token(LIFETIME)
    body = {"token": token, "expires_at": datetime.fromtimestamp(expiry_time, UTC)}
    return answer(body, headers={"Cache-Control": "no-store"})


@router.get("/api/auth/check", response_model=Json)
async def check(request: Request) -> Response:
    """200 if the token is good, and else 401."""
    session = _find_bearer_session(request)
    expires_at = session and datetime.fromtimestamp(session.expiry_time, UTC)
    return answer({"valid": True, "username": "admin", "expires_at": expires_at})


@router.post("/api/auth/logout", response_model=Json)
async def revoke_token(request: Request) -> Response:
    """Revoke the session token that this request carries. The API token cannot be revoked."""
    sessions, session = _get_sessions(request), _find_bearer_session(request)
    if sessions and session:
        sessions.revoke_session(session)
    return answer({"revoked": session is not None})


@router.post("/ui/session", include_in_schema=False)
async def set_cookie(request: Request) -> Response:
    """Exchange the session token in the header for a cookie, which opens only the pages."""
    response = answer({})
    if session := _find_bearer_session(request):
        if get_cookie(request) != session.cookie:  # signing out could no longer reach it
            _revoke_cookie_session(request)
        secure = request.headers.get("origin", "").startswith("https:")
        name = cookie_of(request.headers.get("host", ""))
        response.set_cookie(
            name, session.cookie, LIFETIME, path="/ui", secure=secure, httponly=True
        )
    elif request.app.state.keys:
        return answer({"detail": "Sign in first."}, 401)
    return response


@router.post("/ui/signout", include_in_schema=False)
async def sign_out(request: Request) -> Response:
    _revoke_cookie_session(request)
    await revoke_token(request)
    response = RedirectResponse("/ui/signin", 303)
    response.delete_cookie(cookie_of(request.headers.get("host", "")), "/ui")
    return response
