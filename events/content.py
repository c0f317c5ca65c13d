"""Turns Python values into the JSON text that the log stores."""

import dataclasses
import json
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from typing import Any, cast
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_SCALARS = (date, time, timedelta, Decimal, Enum, PurePath, UUID)


def to_plain_value(value: object) -> object:
    if isinstance(value, (BaseModel, *_SCALARS)):
        return to_jsonable_python(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return sorted(cast(set[Any], value), key=repr)
    raise TypeError(f"a {type(value).__name__} is neither text nor JSON")


def _described(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes, SHA-256 {sha256(value).hexdigest()}>"
    try:
        return to_plain_value(value)
    except TypeError, ValueError:
        return f"<{type(value).__qualname__}>"  # its repr may hold an address, which changes


dump = json.JSONEncoder(ensure_ascii=False, default=to_plain_value).encode
"""For a result, which must come back as it was."""

describe = json.JSONEncoder(ensure_ascii=False, default=_described, skipkeys=True).encode
"""For arguments, which are only shown and compared, and so may be any object."""
