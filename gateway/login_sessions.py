"""The sessions that signing in creates, and the end of their open requests when they are revoked.

A session token is random. Its cookie is a digest of it, and the session's id is a digest of the
cookie. So a cookie does not reveal the session token, and the stored id reveals neither.
"""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..events.expiring_set import ExpiringSet
from .wire import answer

TOKEN_PREFIX = "session_"


class LoginSession(NamedTuple):
    id: str
    cookie: str
    expiry_time: float


class LoginSessions:
    def __init__(self, directory: Path, api_token: str) -> None:
        """The digests are keyed with `api_token`, so changing it ends every session."""
        self._ids, self._key = ExpiringSet(directory), api_token.encode()
        self._interrupts: dict[Callable[[], None], str] = {}  # of open requests, with session ids

    def _compute_digest(self, purpose: str, value: str) -> str:
        message = f"{purpose} {value}".encode(errors="replace")
        return hmac.digest(self._key, message, "sha256").hex()

    def create_token(self, lifetime_seconds: int) -> tuple[str, float]:
        """Return a new session token and its expiry time."""
        token = TOKEN_PREFIX + secrets.token_hex(32)
        session_id = self._compute_digest("id", self._compute_digest("cookie", token))
        return token, self._ids.add_name(session_id, lifetime_seconds)

    def find_by_token(self, token: str) -> LoginSession | None:
        return self.find_by_cookie(self._compute_digest("cookie", token))

    def find_by_cookie(self, cookie: str) -> LoginSession | None:
        session_id = self._compute_digest("id", cookie)
        expiry_time = self._ids.get_expiry_time(session_id)
        return LoginSession(session_id, cookie, expiry_time) if expiry_time else None

    def revoke_session(self, session: LoginSession) -> None:
        self._ids.remove_name(session.id)
        for interrupt, session_id in self._interrupts.items():
            if session_id == session.id:
                interrupt()

    async def serve_request(
        self, session: LoginSession, app: ASGIApp, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Run `app`, and send nothing more of its response once `session` has ended.

        A request that changes state is not cancelled before its response, or it might stop halfway.
        """
        timeout = asyncio.timeout(None)
        content_type: str | None = None  # set when the response starts
        is_cancellable, is_complete = scope["method"] == "GET", False

        def interrupt() -> None:
            if is_cancellable and not is_complete and not timeout.expired():
                timeout.reschedule(0)

        async def send_while_valid(message: Message) -> None:
            nonlocal content_type, is_cancellable, is_complete
            is_cancellable = True
            if not is_complete and not self._ids.get_expiry_time(session.id):
                interrupt()
                await asyncio.Future()
            if message["type"] == "http.response.start":
                content_type = Headers(raw=list(message.get("headers", ()))).get("content-type", "")
            else:
                is_complete = not message.get("more_body")
            await send(message)

        timer = asyncio.get_running_loop().call_later(session.expiry_time - time.time(), interrupt)
        self._interrupts[interrupt] = session.id
        try:
            async with timeout:
                await app(scope, receive, send_while_valid)
        except TimeoutError:
            if not timeout.expired():
                raise
            if content_type is None:
                refusal = answer({"detail": "The session has ended. Sign in again."}, 401)
                await refusal(scope, receive, send)
            # Any other response is left incomplete, so that a cut download does not look whole.
            elif content_type.startswith("text/event-stream") and not is_complete:
                await send({"type": "http.response.body"})
        finally:
            is_complete = True
            timer.cancel()
            del self._interrupts[interrupt]
