"""Tracks the redirects that `ctx.http` follows. Each request of a chain is a call of its own."""

from typing import NamedTuple

import httpx

from .delivery import is_rejection

_EXTENSION = "missionlog.redirect"  # httpx copies extensions to the request that follows


class AppliedWrite(NamedTuple):
    """A write that was answered with a 301, 302 or 303, which may point to its result."""

    fingerprint: str
    status: int
    location: str


class Redirect(NamedTuple):
    source: httpx.Request
    hop_count: int
    write: AppliedWrite | None  # earlier in the chain


def get_redirect(request: httpx.Request) -> Redirect | None:
    """Return the redirect that led to `request`, or None if it begins a chain."""
    redirect: Redirect | None = request.extensions.get(_EXTENSION)
    return redirect if redirect and redirect.source is not request else None


def mark_redirect(
    request: httpx.Request, response: httpx.Response, write_fingerprint: str | None
) -> None:
    """Let the next request know about `response`. `write_fingerprint` is None for a read."""
    previous = get_redirect(request)
    write = previous.write if previous else None
    if write_fingerprint and not write and not is_rejection(response.status_code):
        write = AppliedWrite(write_fingerprint, response.status_code, response.headers["location"])
    hop_count = previous.hop_count + 1 if previous else 1
    request.extensions = {**request.extensions, _EXTENSION: Redirect(request, hop_count, write)}
