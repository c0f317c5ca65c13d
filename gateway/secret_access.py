"""Decides which callers get true values in place of handles."""

from starlette.requests import HTTPConnection

from .guard import SIGNED_IN


def may_read_secrets(request: HTTPConnection) -> bool:
    """Whoever has the token may. A ticket, such as a callback URL, does not count."""
    return bool(request.scope.get(SIGNED_IN))
