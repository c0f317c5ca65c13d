"""Tells whether the source behind a call has been edited."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32


@cache
def _compute_version(entry_hash: str | None, filename: str) -> str:
    source = b""
    with suppress(OSError):  # a built-in function has no file
        source = Path(filename).read_bytes()
    return f"{crc32(source + str(entry_hash).encode()):08x}"


def get_code_version(entry_hash: str | None, function: object) -> str:
    """Return a digest of the agent's entry module and of the module that defines `function`."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    return _compute_version(entry_hash, code.co_filename if code else "")
