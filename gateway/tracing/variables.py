"""Reads and checks OpenTelemetry's variables, without loading its packages."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ...events.errors import InputError

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_HEADER = re.compile(r"\s*[\w!#$%&'*+.^`|~-]+\s*=[ !#-:<-\[\]-~]*", re.ASCII)


class Target(NamedTuple):
    url: str
    content: bool  # spans have what users, models and tools said

    def __str__(self) -> str:
        """Without the parts of the URL that may hold a credential."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _option(option: str) -> tuple[str, str]:
    """The variable that holds, and its value. The one for traces comes first."""
    name = f"OTEL_EXPORTER_OTLP_TRACES_{option}"
    if not os.environ.get(name):
        name = f"OTEL_EXPORTER_OTLP_{option}"
    return name, os.environ.get(name, "").strip()


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        sound = parts.hostname and parts.port != 0 and not re.search(r"\s", text)
    except ValueError:
        return False
    return bool(sound) and parts.scheme in ("http", "https")


def _is_duration(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def _check_options() -> None:
    """The exporter would go on without a bad option, and would print a bad header's value."""
    name, protocol = _option("PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise InputError(
            f"{name} is '{protocol}', but spans are sent only as http/protobuf."
            " Set that, and the receiver's HTTP port, which is usually 4318."
        )
    name, headers = _option("HEADERS")
    for header in filter(str.strip, headers.split(",")):
        plain = unquote(header)
        if not (_HEADER.fullmatch(header) and plain.isascii() and plain.strip().isprintable()):
            raise InputError(f"{name} must be name=value,name=value in ASCII, URL-encoded.")
    name, compression = _option("COMPRESSION")
    if compression.lower() not in ("", "none", "gzip", "deflate"):
        raise InputError(f"{name} must be none, gzip or deflate.")
    name, timeout = _option("TIMEOUT")
    if timeout and not _is_duration(timeout):
        raise InputError(f"{name} must be a number of seconds.")
    for name, file in map(_option, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")):
        if file and not Path(file).exists():
            raise InputError(f"{name} names {file}, which does not exist.")


def target() -> Target | None:
    """Where spans go, if anywhere."""
    name, url = _option("ENDPOINT")
    exporters = re.findall(r"\w+", _word("OTEL_TRACES_EXPORTER")) or ["otlp"]
    if not url or "otlp" not in exporters or _word("OTEL_SDK_DISABLED") == "true":
        return None
    if not _is_url(url):
        raise InputError(f"{name} must be a URL such as http://localhost:4318.")
    _check_options()
    if "TRACES" not in name:
        parts = urlsplit(url)
        url = parts._replace(path=f"{parts.path.removesuffix('/')}/v1/traces").geturl()
    return Target(url, _word(_CAPTURE) in ("true", "span_only", "span_and_event"))
