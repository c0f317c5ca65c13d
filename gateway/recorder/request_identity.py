"""Reduces a request to what it asks for, so that equal requests compare equal in a replay."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context
from email.message import Message
from email.parser import BytesHeaderParser
from hashlib import sha256
from operator import itemgetter
from urllib.parse import parse_qsl

from ...events.secret_headers import is_secret_header

# Headers that describe the connection or the serialization of the body.
_TRANSPORT_HEADER = re.compile(
    r"host|connection|keep-alive|te|expect|transfer-encoding"
    r"|content-(length|encoding|type|md5|digest)|digest|x-amz-(content-sha256|checksum-.*)"
)
# Headers that a client generates anew for each request, or that describe the client.
_VOLATILE_HEADER = re.compile(
    r"(.*-)?((request|correlation|trace|span|invocation)-?id|idempotency-(key|token)"
    r"|date|timestamp|nonce|signature|user-agent|trace|trace-context)"
    r"|traceparent|tracestate|baggage|b3|x-(b3|datadog|stainless)-.*|amz-sdk-request"
    r"|x-goog-api-client"
)
_AWS_SIGNATURE = re.compile(r"^(AWS4-\S+ Credential=[^/]+)/.*")
_FORM = "application/x-www-form-urlencoded"
# curl, urllib and fetch label JSON with one of the last two unless they are given a type.
_JSON_MEDIA_TYPE = re.compile(rf".*[/+]json|{_FORM}|text/plain")
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


@dataclass(frozen=True)
class RequestIdentity:
    route: tuple[str, str]  # the method, and the URL without its query
    components: frozenset[tuple[str, bytes]]  # a digest for the query, the body and each header
    volatile_headers: bytes  # a digest, which only chooses among otherwise equal requests

    @property
    def credentials(self) -> frozenset[tuple[str, bytes]]:
        return frozenset(
            (name, digest)
            for name, digest in self.components
            if name != "header cookie"
            and is_secret_header(name.removeprefix("header ").encode("latin-1"))
        )

    def list_differences(self, other: RequestIdentity) -> list[str]:
        return sorted({name for name, _ in self.components ^ other.components})


def _digest(value: object) -> bytes:
    return sha256(repr(value).encode()).digest()


def _sort_by_name[T](fields: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    """The sort is stable, since the order of one name's values is significant."""
    return sorted(fields, key=itemgetter(0))


def _parse_form(text: str) -> object:
    """Text that is not `name=value` pairs is returned unchanged."""
    try:
        fields = parse_qsl(text, keep_blank_values=True, strict_parsing=True, encoding="latin-1")
    except ValueError:
        return text
    return _sort_by_name(fields)


def _parse_json(body: bytes) -> object:
    return json.loads(
        body,
        object_pairs_hook=lambda fields: ("object", _sort_by_name(fields)),
        parse_float=lambda text: _EXACT.create_decimal(text).normalize(_EXACT),
    )


def _parse_multipart(headers: Message, body: bytes) -> object:
    delimiter = b"\r\n--" + (headers.get_boundary() or "").encode("latin-1")
    _, *parts, epilogue = (b"\r\n" + body).split(delimiter)
    if not parts or not epilogue.startswith(b"--"):
        raise ValueError("The multipart body has no closing delimiter.")
    fields: list[tuple[str, object]] = []
    for part in parts:
        head, separator, content = part.partition(b"\r\n\r\n")
        if not separator:
            raise ValueError("A part has no end of headers.")
        part_headers = BytesHeaderParser().parsebytes(head.lstrip())
        # An uploaded file is compared byte for byte, whatever its type.
        is_exact = part_headers.get_filename() is not None or "content-type" not in part_headers
        value = sha256(content).digest() if is_exact else _digest_body(part_headers, content)
        name = part_headers.get_param("name", "", "content-disposition")
        fields.append((str(name), (_list_parameters(part_headers), value)))
    return _sort_by_name(fields) if headers.get_content_subtype() == "form-data" else fields


def _list_parameters(headers: Message) -> object:
    """Return each header's value and parameters, except the random multipart boundary."""
    return _sort_by_name(
        (name.lower(), _sort_by_name(item for item in parameters if item[0] != "boundary"))
        for name in headers
        if name.lower() != "content-length" and (parameters := headers.get_params(header=name))
    )


def _digest_body(headers: Message, body: bytes) -> bytes:
    media_type = headers.get_content_type()
    with suppress(ValueError, ArithmeticError, RecursionError):  # a malformed body is just bytes
        if media_type.startswith("multipart/"):
            return _digest(("multipart", _parse_multipart(headers, body)))
        if _JSON_MEDIA_TYPE.fullmatch(media_type) and body.lstrip().startswith((b"{", b"[")):
            return _digest(("json", _parse_json(body)))
        if media_type == _FORM:
            return _digest(("form", _parse_form(body.decode("latin-1"))))
    return _digest(("bytes", sha256(body).digest()))


def get_route(method: str, url: str) -> tuple[str, str]:
    return method, url.partition("?")[0]


def identify_request(
    method: str, url: str, fields: Iterable[tuple[bytes, bytes]], body: bytes
) -> RequestIdentity:
    """`body` is decompressed, and no argument is masked."""
    headers: dict[str, list[str]] = {}
    for name, value in fields:
        headers.setdefault(name.decode("latin-1").lower(), []).append(value.decode("latin-1"))
    content_headers = Message()
    for content_type in headers.get("content-type", ()):
        content_headers["content-type"] = content_type
    components: dict[str, object] = {
        "query": _parse_form(url.partition("?")[2]),
        "body": _digest_body(content_headers, body),
        "header content-type": _list_parameters(content_headers),
    }
    volatile_headers: list[tuple[str, list[str]]] = []
    for name, values in sorted(headers.items()):
        if _VOLATILE_HEADER.fullmatch(name):
            volatile_headers.append((name, values))
        elif name == "cookie":
            cookies = (cookie.strip().partition("=") for cookie in ";".join(values).split(";"))
            components["header cookie"] = _sort_by_name((key, text) for key, _, text in cookies)
        elif not _TRANSPORT_HEADER.fullmatch(name):
            components[f"header {name}"] = [_AWS_SIGNATURE.sub(r"\1", value) for value in values]
    return RequestIdentity(
        get_route(method, url),
        frozenset((name, _digest(value)) for name, value in components.items()),
        _digest(volatile_headers),
    )
