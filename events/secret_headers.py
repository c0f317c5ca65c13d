"""Which HTTP headers hold secrets, and which parts of their values."""

import base64
import binascii
import re
from contextlib import suppress
from functools import lru_cache

from .secret_detection import is_secret_name

_SECRET_HEADER = re.compile(
    rb"(?i)(?:^|-)(?:token|secret|signature|(?:api|auth|access|subscription)-?key)$"
)
_COOKIE = re.compile(rb'=\s*"?([^;"\s]{16,})')


@lru_cache(1024)
def is_secret_header(name: bytes) -> bool:
    paging = re.search(rb"(?i)page|continuation|next", name)
    return is_secret_name(name) or bool(_SECRET_HEADER.search(name) and not paging)


def list_secret_parts(name: bytes, value: bytes) -> list[bytes]:
    """Return the parts of a secret header's `value` that other text may repeat."""
    if name.endswith(b"cookie"):
        return _COOKIE.findall(value.partition(b";")[0] if name == b"set-cookie" else value)
    scheme, _, credential = value.rpartition(b" ")
    if scheme.lower() == b"basic":
        with suppress(binascii.Error):
            return [credential, base64.b64decode(credential).partition(b":")[2]]
    return [credential]
