"""The classes whose state cannot be copied field by field, each with a fixed way to rebuild it.

These are the only constructors that a record can reach. Each merely stores its arguments.
"""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta, timezone
from itertools import product
from operator import index
from types import SimpleNamespace
from typing import Any, cast

from pydantic_core import PydanticCustomError

from .classes import get_class_name

_MAX_BODY_SIZE = 32 << 20
_BODY_TIMEOUT_SECONDS = 1
_AIOHTTP_FIELDS = ("status", "reason", "method", "url", "headers")


@dataclass(frozen=True)
class Adapter:
    get_state: Callable[[Any], Any]
    restore: Callable[[Any, Any], Any]  # from the class and the state


def _construct_from_state(cls: Any, state: Any) -> Any:
    return cls(state)


def _construct_from_arguments(cls: Any, arguments: Any) -> Any:
    return cls(*arguments)


def _get_fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _restore_datetime(cls: Any, state: Any) -> Any:
    text, zone, fold = state
    return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


def _get_timezone_state(zone: timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if timezone(offset).tzname(None) == name else [offset, name]


def _get_httpx_request_state(request: Any) -> list[Any]:
    return [request.method, request.url, request.headers, getattr(request, "_content", b"")]


def _restore_httpx_request(cls: Any, state: Any) -> Any:
    method, url, headers, content = state
    request = cls(method, url, content=bytes(memoryview(content)))
    request.headers = headers
    return request


def _get_httpx_response_state(response: Any) -> dict[str, Any]:
    elapsed = timedelta()
    with suppress(RuntimeError):  # the response is still open
        elapsed = response.elapsed
    names = ("http_version", "reason_phrase")
    return {
        "status": response.status_code,
        "headers": response.headers,
        "content": getattr(response, "_content", b""),
        "request": response._request,
        "history": response.history,
        "extensions": {
            name: response.extensions[name] for name in names if name in response.extensions
        },
        "elapsed": elapsed,
    }


def _restore_httpx_response(cls: Any, state: Any) -> Any:
    options = {name: state[name] for name in ("request", "history", "extensions")}
    response = cls(state["status"], content=bytes(memoryview(state["content"])), **options)
    response.headers = state["headers"]  # afterwards, since the content is already decoded
    response.elapsed = state["elapsed"]
    return response


_REQUESTS_FIELDS = (
    "status_code",
    "headers",
    "url",
    "reason",
    "encoding",
    "elapsed",
    "request",
    "history",
)


def _get_requests_response_state(response: Any) -> dict[str, Any]:
    fields = {name: getattr(response, name) for name in _REQUESTS_FIELDS}
    return fields | {"_content": response._content or b""}


def _restore_requests_response(cls: Any, state: Any) -> Any:
    response = cls()
    response.__dict__.update({name: state[name] for name in (*_REQUESTS_FIELDS, "_content")})
    response._content_consumed = True
    return response


def _restore_message(cls: Any, fields: Any) -> Any:
    message = cls()
    for name, value in fields:
        message[name] = value
    return message


def _peek_body(stream: Any) -> bytes:
    """Return the unread body of an `HTTPError`, and leave it for the running code to read too."""
    if isinstance(stream, io.BytesIO):
        return stream.getvalue()[stream.tell() :]
    body = bytearray()
    with suppress(Exception):
        stream.fp.raw._sock.settimeout(_BODY_TIMEOUT_SECONDS)  # this blocks the event loop
        with suppress(Exception):
            while len(body) < _MAX_BODY_SIZE and (chunk := stream.read1(1 << 16)):
                body += chunk
        if stream.fp:
            stream.fp.close()
        stream.fp, stream.length, stream.chunked = io.BytesIO(body), len(body), False
    return _peek_body(stream.fp) if isinstance(getattr(stream, "fp", None), io.BytesIO) else b""


def _get_http_error_state(error: Any) -> list[Any]:
    return [error.filename, error.code, error.msg, error.hdrs, _peek_body(error.fp)]


def _restore_http_error(cls: Any, state: Any) -> Any:
    url, status, reason, headers, body = state
    return cls(url, status, reason, headers, io.BytesIO(body))


def _get_validation_state(error: Any) -> dict[str, Any]:
    lines = error.errors()
    for line in lines:  # under its field's name, by which the masker knows a secret
        line["input"] = {str(line["loc"][-1]) if line["loc"] else "": line["input"]}
    return {"title": error.title, "errors": lines, "text": str(error)}


def _restore_validation_line(cls: Any, line: Any, input_type: str) -> dict[str, Any]:
    [value] = line["input"].values()
    restored = {"type": line["type"], "loc": line["loc"], "input": value}
    with suppress(Exception):
        known = restored | ({"ctx": line["ctx"]} if "ctx" in line else {})
        [result] = cls.from_exception_data("", [known], input_type).errors()
        if result["msg"] == line["msg"] and "url" in line:
            return known
    return restored | {"type": PydanticCustomError(line["type"], line["msg"], line.get("ctx"))}


def _restore_validation_error(cls: Any, state: Any) -> Any:
    """The error exposes neither `input_type` nor `hide_input`, so each combination is tried."""
    candidates: list[Any] = []
    for hide_input, input_type in product((False, True), ("python", "json")):
        lines = [_restore_validation_line(cls, line, input_type) for line in state["errors"]]
        candidates.append(cls.from_exception_data(state["title"], lines, input_type, hide_input))
        if str(candidates[-1]) == state["text"]:
            return candidates[-1]
    return candidates[0]


def _get_diagnostics(result: Any) -> dict[int, bytes | None]:
    """psycopg reads `error.diag` from such a dictionary as it does from a `PGresult`."""
    fields = cast(Any, sys.modules["psycopg.pq"]).DiagnosticField
    return {int(field): result.error_field(field) for field in fields}


def _list_items(mapping: Any) -> list[tuple[Any, Any]]:
    return [(str(name), value) for name, value in mapping.items()]


def _restore_proxy(cls: Any, items: Any) -> Any:
    multidict = cast(Any, sys.modules["multidict"])
    is_case_insensitive = cls is multidict.CIMultiDictProxy
    return cls((multidict.CIMultiDict if is_case_insensitive else multidict.MultiDict)(items))


_TEXT = Adapter(str, lambda cls, text: cls(str.__str__(text)))  # rejects other types
_ITEMS = Adapter(list, lambda cls, items: cls(list(items)))
_DATETIME = Adapter(
    lambda value: [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold],
    _restore_datetime,
)
_MESSAGE = Adapter(_list_items, _restore_message)
_SECRET = Adapter(
    lambda value: {"secret": value.get_secret_value()}, lambda cls, state: cls(state["secret"])
)
_HTTPX = {
    "URL": _TEXT,
    "Headers": Adapter(lambda headers: headers.raw, _construct_from_state),
    "Request": Adapter(_get_httpx_request_state, _restore_httpx_request),
    "Response": Adapter(_get_httpx_response_state, _restore_httpx_response),
}
# By top-level package and class name, since the private module in between changes with releases.
_ADAPTERS = {
    "builtins.set": _ITEMS,
    "builtins.frozenset": _ITEMS,
    "builtins.float": _TEXT,  # infinities and NaN, which JSON lacks
    "builtins.complex": _TEXT,
    "builtins.bytearray": Adapter(bytes, lambda cls, data: cls(memoryview(data))),
    "builtins.range": Adapter(_get_fields("start", "stop", "step"), _construct_from_arguments),
    "collections.deque": Adapter(lambda q: [list(q), q.maxlen], _construct_from_arguments),
    "collections.OrderedDict": Adapter(dict, _construct_from_state),
    "decimal.Decimal": _TEXT,
    "fractions.Fraction": Adapter(
        _get_fields("numerator", "denominator"), lambda cls, terms: cls(*map(index, terms))
    ),
    "uuid.UUID": _TEXT,
    "pathlib.PosixPath": _TEXT,
    "pathlib.PurePosixPath": _TEXT,
    "pathlib.PureWindowsPath": _TEXT,
    "ipaddress.IPv4Address": _TEXT,
    "ipaddress.IPv6Address": _TEXT,
    "datetime.date": Adapter(str, lambda cls, text: cls.fromisoformat(text)),
    "datetime.datetime": _DATETIME,
    "datetime.time": _DATETIME,
    "datetime.timedelta": Adapter(
        _get_fields("days", "seconds", "microseconds"), _construct_from_arguments
    ),
    "datetime.timezone": Adapter(_get_timezone_state, _construct_from_arguments),
    "zoneinfo.ZoneInfo": _TEXT,
    "email.Message": _MESSAGE,
    "http.HTTPMessage": _MESSAGE,
    "urllib.HTTPError": Adapter(_get_http_error_state, _restore_http_error),
    "requests.Response": Adapter(_get_requests_response_state, _restore_requests_response),
    **{f"{package}.{name}": _HTTPX[name] for package in ("httpx", "httpx2") for name in _HTTPX},
    "threading.Condition": Adapter(lambda _: None, lambda cls, _: cls()),  # of a gRPC error
    "aiohttp.ClientResponse": Adapter(  # only its head: the class owns a connection
        lambda response: {name: getattr(response, name) for name in _AIOHTTP_FIELDS},
        lambda _, fields: SimpleNamespace(**fields),
    ),
    "yarl.URL": Adapter(str, lambda cls, text: cls(text, encoded=True)),
    "multidict.CIMultiDict": Adapter(_list_items, _construct_from_state),
    "multidict.CIMultiDictProxy": Adapter(_list_items, _restore_proxy),
    "multidict.MultiDictProxy": Adapter(_list_items, _restore_proxy),
    "pydantic.SecretStr": _SECRET,
    "pydantic.SecretBytes": _SECRET,
    "pydantic_core.TzInfo": Adapter(
        lambda zone: zone.utcoffset(None).total_seconds(), _construct_from_state
    ),
    "pydantic_core.ValidationError": Adapter(_get_validation_state, _restore_validation_error),
    **{
        f"{package}.PGresult": Adapter(_get_diagnostics, lambda _, fields: fields)
        for package in ("psycopg", "psycopg_c", "psycopg_binary")
    },
}


def find_adapter(cls: type) -> Adapter | None:
    return _ADAPTERS.get(f"{get_class_name(cls).partition('.')[0]}.{cls.__qualname__}")
