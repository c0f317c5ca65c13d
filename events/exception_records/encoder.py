"""Turns an exception into JSON values."""

import math
import re
from contextlib import suppress
from enum import Enum, Flag
from typing import Any, cast

from ..masking import Masker
from ..secret_headers import is_secret_header, list_secret_parts
from .adapters import find_adapter
from .classes import SUBSTITUTE, is_restorable, list_slots, sign_module

_MAX_DEPTH = 40
# Undecodable bytes, and the gaps between them that are too short for the masker to search.
_BINARY_RUN = re.compile(
    r"([\ud800-\udfff](?:(?:[\x00-\x7f]{0,7}|[\x00-\u07ff]{1,3})[\ud800-\udfff])*+)"
)
_SCALARS = (str, int, float, type(None))
_BUILTIN_BASES = (dict, list, tuple, str, bytes, int, float)


def _get_secret_name(label: object) -> str:
    """Return `label` in lower case if it names a secret field or header, else an empty string."""
    if isinstance(label, bytes):
        label = label[:100].decode("latin-1")
    if not isinstance(label, str) or len(label) >= 100 or not label.isascii():
        return ""
    name = label.strip("-_").lower()
    return name if is_secret_header(name.encode()) else ""


class Encoder:
    """Encodes one exception. A value that cannot be encoded becomes a placeholder."""

    def __init__(self, masker: Masker, max_value_count: int) -> None:
        self._masker = masker
        self._remaining_count = max_value_count
        self._indexes: dict[int, tuple[int, object]] = {}  # holds each object, so its id is unique
        self._depth = 0

    def encode(self, value: object, secret_name: str = "") -> Any:
        """`secret_name` is set if the value is within a field that names a secret."""
        self._remaining_count -= 1
        if value is None or type(value) is bool:
            return value
        if type(value) is int:
            return value if value.bit_length() < 64 else {"$": "int", "hex": hex(value)}
        if type(value) is float and math.isfinite(value):
            return value
        if type(value) is str:
            return self._encode_string(value, secret_name)
        if type(value) is bytes:
            return self._encode_bytes(value, secret_name)
        if self._depth < _MAX_DEPTH and self._remaining_count > 0:
            self._depth += 1
            try:
                return self._encode_compound(value, secret_name)
            except Exception:  # any attribute access may run the user's code
                self._indexes.pop(id(value), None)
            finally:
                self._depth -= 1
        return {"$": "placeholder", "class": type(value).__qualname__, "fields": []}

    def encode_outline(self, error: BaseException, message: str) -> dict[str, Any]:
        """Encode only the class of an exception that is too large to record."""
        text = message.removeprefix(f"{type(error).__name__}: ")
        node = {"$": "object", "bases": self._describe_bases(error), "args": [text], "text": text}
        return self._describe_class(type(error)) | node

    def _encode_text(self, text: str, secret_name: str) -> Any:
        if not secret_name or not text or _get_secret_name(text) == secret_name:
            return text
        if secret_name.endswith(("authorization", "cookie")):  # other text may repeat a part
            self._masker.keep(list_secret_parts(secret_name.encode(), text.encode()))
        # The masker knows these fields by name. A bare `token` must also look like a credential.
        return {"$": "secret", "token" if secret_name == "token" else "secret": text}

    def _encode_string(self, text: str, secret_name: str) -> Any:
        if not _BINARY_RUN.search(text):
            return self._encode_text(text, secret_name)
        data = text.encode(errors="surrogatepass")
        return self._encode_bytes(data, secret_name) | {"$": "surrogates"}

    def _encode_bytes(self, data: bytes, secret_name: str) -> dict[str, Any]:
        """Runs of UTF-8 text alternate with runs of other bytes, which are in hexadecimal."""
        runs = _BINARY_RUN.split(data.decode(errors="surrogateescape"))
        return {
            "$": "bytes",
            "runs": [
                self._encode_text(
                    run.encode(errors="surrogateescape").hex() if index % 2 else run, secret_name
                )
                for index, run in enumerate(runs)
            ],
        }

    def _encode_sequence(self, items: Any, secret_name: str) -> list[Any]:
        """An item may name the next, as in a header's pair or a command's `--password`."""
        encoded: list[Any] = []
        previous = None
        for item in items:
            encoded.append(self.encode(item, _get_secret_name(previous) or secret_name))
            previous = item
        return encoded

    def _encode_fields(self, fields: dict[str, Any]) -> list[Any]:
        return [
            [self.encode(key), self.encode(value, _get_secret_name(key))]
            for key, value in list(fields.items())
        ]

    def _encode_compound(self, value: Any, secret_name: str) -> Any:
        cls = cast(type[Any], type(value))
        if id(value) in self._indexes:
            return {"$": "reference", "index": self._indexes[id(value)][0]}
        if cls is list:
            return self._encode_sequence(value, secret_name)
        if cls is tuple:
            return {"$": "tuple", "items": self._encode_sequence(value, secret_name)}
        node = self._describe_class(cls)
        if issubclass(cls, Enum):
            member = int(value.value) if issubclass(cls, Flag) else value.name
            return node | {"$": "enum", "member": member}
        node["index"] = index = self._remaining_count  # unique, since the count only falls
        self._indexes[id(value)] = index, value
        if cls is dict:
            return {"$": "dict", "index": index, "items": self._encode_fields(value)}
        if adapter := find_adapter(cls):
            node |= {"$": "adapted", "state": self.encode(adapter.get_state(value), secret_name)}
        elif is_restorable(cls):
            node |= {"$": "object", **self._encode_state(value, cls, secret_name)}
        elif issubclass(cls, BaseException):
            node |= {"$": "object", "fields": self._encode_fields(_get_public_scalars(value))}
        elif base := next((base for base in _BUILTIN_BASES if issubclass(cls, base)), None):
            del self._indexes[id(value)]
            return self.encode(_convert_to_builtin(value, base), secret_name)
        else:
            node |= {"$": "placeholder", "fields": self._encode_fields(_get_public_scalars(value))}
        if issubclass(cls, BaseException):
            node |= self._encode_exception(value)
        return node

    def _describe_class(self, cls: type) -> dict[str, Any]:
        module = str(cls.__module__)
        node = {"module": module, "class": cls.__qualname__}
        # A substitute has its name from a record, which must not come to bear a signature.
        if module != "builtins" and SUBSTITUTE not in vars(cls):
            node["signature"] = sign_module(module, self._masker)
        return node

    def _describe_bases(self, error: BaseException) -> list[dict[str, Any]]:
        bases = type(error).__mro__[1:]
        return [self._describe_class(base) for base in bases if issubclass(base, BaseException)]

    def _encode_state(self, value: Any, cls: type, secret_name: str) -> dict[str, Any]:
        fields = dict(getattr(value, "__dict__", {}))
        for name, descriptor in list_slots(cls).items():
            with suppress(AttributeError):  # the slot is empty
                slot_value = descriptor.__get__(value)
                # To an OSError, a filename that is None differs from one that was never set.
                if slot_value is not None or descriptor.__objclass__.__module__ != "builtins":
                    fields[name] = slot_value
        state: dict[str, Any] = {}
        if base := next((base for base in _BUILTIN_BASES if issubclass(cls, base)), None):
            state["builtin"] = self.encode(_convert_to_builtin(value, base), secret_name)
        if issubclass(cls, BaseExceptionGroup):
            state["message"] = self.encode(value.message)
            state["members"] = self._encode_sequence(value.exceptions, "")
        return state | {"fields": self._encode_fields(fields)}

    def _encode_exception(self, error: BaseException) -> dict[str, Any]:
        node: dict[str, Any] = {
            "bases": self._describe_bases(error),
            "args": self._encode_sequence(vars(BaseException)["args"].__get__(error), ""),
            "cause": self.encode(error.__cause__),
            "context": self.encode(error.__context__),
        }
        with suppress(Exception):  # its __str__ is the user's code
            node["text"] = self.encode(str(error))
        return node


def _convert_to_builtin(value: Any, base: Any) -> Any:
    return str.__str__(value) if base is str else base(value)


def _get_public_scalars(value: object) -> dict[str, Any]:
    """Of a connection or a client, only these are kept: the rest holds credentials and handles."""
    fields: dict[str, Any] = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    return {n: v for n, v in fields.items() if isinstance(v, _SCALARS) and not n.startswith("_")}
