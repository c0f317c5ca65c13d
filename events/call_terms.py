"""One call as the code asks for it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from .call_hints import CALLER_HINTS, Hints
from .call_index import CallIdentity, digest_request
from .folds import Call
from .likeness import difference, laid_out
from .model import CallKind, CallStarted, Effect
from .values import Body
from .writer import Writer

type Perform = Callable[[Call | None], Awaitable[Any]]
type Check = Callable[[Call], Awaitable[tuple[Any] | None]]
"""What a write of unknown outcome gave, in a tuple, or None if it did not happen. It may raise."""
type PackBody = Callable[[], Body | None]

# These are keyed, so elsewhere they differ. The call's body then tells whether anything changed.
BODY_DIGESTS = re.compile(r'("(?:body_digest|conversation|options)": ")[0-9a-f]{16}')


@dataclass(slots=True)
class Terms:
    name: str
    label: str
    user_key: str | None
    request: str  # JSON
    hints: Hints
    effect: Effect
    perform: Perform
    body: PackBody
    kind: CallKind | None = None
    check: Check | None = None
    wait_for_settlement: bool = False
    idempotency_key: str | None = None  # a digest
    # These are recorded in the fields of `CallStarted` that have the same names.
    code_version: str | None = None
    cleanup: bool = False
    reused: bool = False
    label_suffix: int | None = None
    origin: str | None = None
    replaces: str | None = None
    repeats_key: bool = False  # it repeats a try of unknown outcome, under its idempotency key
    required_keys: tuple[str, ...] = ()  # the keys that the requests inside it must then carry
    _identity: CallIdentity | None = None

    async def get_identity(self, writer: Writer) -> CallIdentity:
        """A step with no history needs none, so it is computed on first use."""
        if self._identity is None:
            request = await writer.reveal(self.request.encode(), in_json=True)
            digest = digest_request(request.decode())
            self._identity = CallIdentity(
                self.name,
                digest,
                self.effect,
                self.label,
                self.user_key,
                self.hints,
                code_version=self.code_version,
            )
        return self._identity


def decode_body(body: bytes) -> str:
    boundary = body.partition(b"\r\n")[0] if body.startswith(b"--") else b""  # it is random
    return (body.replace(boundary, b"--") if boundary else body).decode(errors="backslashreplace")


async def build_diff(writer: Writer, recorded: CallStarted, terms: Terms, body: Body | None) -> str:
    """Return a masked diff from the `recorded` call to that of `terms`, whose `body` is stored."""
    [old_request] = await writer.shown([recorded.request])
    new_request = writer.masker.mask_json(terms.request.encode()).decode()
    old_body, new_body = await writer.bodies([one or Body(size=0) for one in (recorded.body, body)])
    pairs = [
        (recorded.name, writer.masker.mask_text(terms.name)),
        [laid_out(BODY_DIGESTS.sub(r"\1", one)) for one in (old_request, new_request)],
        [laid_out(decode_body(one)) for one in (old_body, new_body)],
    ]
    diffs = [difference(old, new) for old, new in pairs]
    old_digests = set((recorded.hints or {}).values())
    captured = [
        name
        for name, digest in terms.hints.items()
        if old_digests and digest not in old_digests and name not in CALLER_HINTS
    ]
    if captured:
        diffs.append(f"The function's captured values differ: {', '.join(captured)}")
    if any(diffs):
        return "\n".join(filter(None, diffs))
    if laid_out(old_request) != laid_out(new_request):
        return "A secret in the request differs."
    return "The calls are equal, but an earlier call of this run was given the recorded result."
