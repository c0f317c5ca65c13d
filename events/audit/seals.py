"""Signed heads of chains. A seal is one line of JSON: its heads, a time, a key and a signature."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path
from typing import Any

import orjson
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ..state_files import require_key

type Heads = Iterable[tuple[str, int, str]]  # a mission, and the seq and hash of an event


class Signer:
    def __init__(self, file: Path) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(require_key(file))
        self.public = self._key.public_key().public_bytes_raw().hex()

    def seal(self, heads: Heads) -> bytes:
        lines: list[bytes] = []
        for some in batched(heads, 1_000, strict=False):
            time = datetime.now(UTC).isoformat(timespec="seconds")
            signature = self._key.sign(orjson.dumps([time, some])).hex()
            seal = {"time": time, "key": self.public, "signature": signature, "heads": some}
            lines.append(orjson.dumps(seal, option=orjson.OPT_APPEND_NEWLINE))
        return b"".join(lines)


def key_of(seal: str | bytes) -> str:
    return orjson.loads(seal)["key"]


def heads_in(seal: str | bytes, key: str | None = None) -> list[Any] | None:
    """None unless the signature holds: for this key, or else for the one that the seal names."""
    with suppress(InvalidSignature, ValueError, LookupError, TypeError):
        given = orjson.loads(seal)
        public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key or given["key"]))
        signed = orjson.dumps([given["time"], given["heads"]])
        public.verify(bytes.fromhex(given["signature"]), signed)
        return [[str(mission), int(seq), str(head)] for mission, seq, head in given["heads"]]
    return None
