"""Reads from an exception, its chain and its group members whether a write may have been applied.

Classes are matched by name, so that no client library has to be imported.
"""

import re
import socket
import sys
import traceback
from collections.abc import Container
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Literal, cast

from .errors import NotAppliedError

UNSENT_HEADER = "Missionlog-Unsent"
"""Marks a response that the recorder generated for a request which it did not forward."""

type Finding = Literal["not_applied", "unknown", "unanswered", "unrecognized", "not_http"]
"""`unrecognized` is an exception that says nothing about any request. `not_http` accompanies the
failure of an operation that no HTTP idempotency key covers, such as an SQL statement."""

# Client libraries share no base classes for these, but they do share the names.
_NOT_SENT = re.compile(
    r"ConnectTimeout(Error)?|PoolTimeout|ConnectError|(NewConnection|NameResolution|EmptyPool)Error"
    r"|Client(Connector|ConnectorCertificate)Error|ConnectionTimeoutError|SSLCertVerificationError"
)
_NOT_SENT_CLASSES = {
    *(
        (package, name)
        for package in ("httpx", "httpx2")
        for name in ("ProxyError", "UnsupportedProtocol")
    ),
    ("aiohttp", "ClientHttpProxyError"),
    ("aiohttp", "ServerFingerprintMismatch"),
    ("grpc", "FutureTimeoutError"),  # the channel never became ready
}
_UNANSWERED = re.compile(
    "Timeout|Disconnect|(Remote|Local)Protocol|(Read|Write|Network)Error|IncompleteRead|EOF"
    "|ClientPayload|DeadlineExceeded|Connection(Reset|Aborted|Closed)|BrokenPipe|UnansweredError"
    "|BadStatusLine|ChunkedEncoding|HttpProcessingError"
)
# These stand for a lost connection, unless they wrap an exception that says otherwise.
_CONNECTION_FAILED = re.compile("Connection|ProtocolError|OperationalError|InterfaceError|SSLError")
# An exception that passed through one of these functions precedes the first byte of a request.
_CONNECT_FUNCTIONS = {
    ("socket", "create_connection"),
    ("ssl", "do_handshake"),
    ("http.client", "connect"),
    ("asyncio.base_events", "create_connection"),
    ("asyncio.streams", "open_connection"),
    ("urllib3.connection", "connect"),
    ("psycopg.connection", "connect"),
    ("psycopg.connection_async", "connect"),
    ("psycopg2", "connect"),
    ("asyncpg.connection", "connect"),
    ("pymysql.connections", "connect"),
}
_EMBEDDED_DATABASES = {"sqlite3", "duckdb", "_duckdb"}
_NOT_HTTP_PACKAGES = {
    *_EMBEDDED_DATABASES,
    *("subprocess", "grpc", "smtplib", "ftplib", "sqlalchemy", "redis", "pymongo"),
    *("psycopg", "psycopg2", "asyncpg", "pymysql"),
}
# What these catch and raise again is one failure. What other code catches is an earlier try.
_CLIENT_PACKAGES = {
    *sys.stdlib_module_names,
    *_NOT_HTTP_PACKAGES,
    *("httpx", "httpx2", "httpcore", "httpcore2", "anyio", "aiohttp", "aiohappyeyeballs"),
    *("requests", "urllib3", "botocore", "openai", "anthropic", "mcp", "missionlog"),
}
_CURL_UNANSWERED = (18, 28, 52, 55, 56)  # partial body, timeout, empty reply, send and receive
_GRPC_UNANSWERED = ("DEADLINE_EXCEEDED", "UNAVAILABLE", "CANCELLED")


def is_rejection(status: int, headers: Container[str]) -> bool:
    """Whether a response shows that its request was not applied."""
    return 400 <= status < 500 or (status >= 500 and UNSENT_HEADER in headers)


def collect_findings(error: BaseException, include_earlier_tries: bool = True) -> set[Finding]:
    """Return the findings of the requests that `error` holds.

    An earlier try is an exception that the code was handling when this one occurred.
    """
    findings: set[Finding] = set()
    visited: set[tuple[int, bool]] = set()
    pending = [(error, False)]
    while pending:
        current, is_explained = pending.pop()
        if (id(current), is_explained) in visited:
            continue
        visited.add((id(current), is_explained))
        if is_assertion(current):
            findings.add("not_applied")  # the user's code has examined the rest of the chain
            continue
        members = get_members(current)
        related = (current.__cause__, current.__context__, *current.args)
        links = [link for link in related if isinstance(link, BaseException)]
        wrapped = [link for link in links if _is_wrapped_by(link, current)]
        if not is_explained and not members:
            finding = _classify_exception(current, is_wrapper=bool(wrapped))
            is_explained = finding == "not_applied" or bool(get_declared_evidence(current))
            if finding:
                findings.add(finding)
                if not is_explained and _list_packages(current) & _NOT_HTTP_PACKAGES:
                    findings.add("not_http")
        pending += [(member, is_explained) for member in members]
        pending += [(link, is_explained) for link in wrapped]
        if include_earlier_tries:
            pending += [(link, False) for link in links if not _is_wrapped_by(link, current)]
    return findings


def is_assertion(error: BaseException) -> bool:
    """Whether the user's code, rather than a transport, states that nothing was applied."""
    return isinstance(error, NotAppliedError) and not get_declared_evidence(error)


def get_declared_evidence(error: BaseException) -> Any:
    """Return the `WriteEvidence` that one of this product's transports put on `error`, if any."""
    with suppress(Exception):  # __getattr__ may be the user's code
        evidence = getattr(error, "write_evidence", None)
        if evidence in ("not_applied", "idempotent", "unknown", "unanswered"):
            return evidence
    return None


def get_members(error: BaseException) -> tuple[BaseException, ...]:
    return cast(Any, error).exceptions if isinstance(error, BaseExceptionGroup) else ()


def _is_wrapped_by(inner: BaseException, outer: BaseException) -> bool:
    if inner is outer.__cause__ or any(inner is argument for argument in outer.args):
        return True
    if inner.__traceback__ is None:
        return False
    catching_module = inner.__traceback__.tb_frame.f_globals.get("__name__", "")
    return catching_module.partition(".")[0] in _CLIENT_PACKAGES


def _list_packages(error: BaseException) -> set[str]:
    return {str(base.__module__).partition(".")[0] for base in type(error).__mro__}


def _classify_exception(error: BaseException, is_wrapper: bool) -> Finding | None:
    """Classify `error` without its chain. None defers to the exception that it wraps."""
    with suppress(Exception):  # its attributes may be properties of any library
        if evidence := get_declared_evidence(error):
            return "unanswered" if evidence == "idempotent" else evidence
        if _is_connect_failure(error):
            return "not_applied"
        if finding := _classify_status(error) or _classify_other_protocol(error):
            return finding
    names = " ".join(base.__name__ for base in type(error).__mro__)
    if _UNANSWERED.search(names):
        return "unanswered"
    if is_wrapper:
        return None
    return "unanswered" if _CONNECTION_FAILED.search(names) else "unrecognized"


def _is_connect_failure(error: BaseException) -> bool:
    if isinstance(error, ConnectionRefusedError | socket.gaierror):
        return True
    for base in type(error).__mro__:
        package = base.__module__.partition(".")[0]
        if (package, base.__name__) in _NOT_SENT_CLASSES or (
            package in _CLIENT_PACKAGES and _NOT_SENT.fullmatch(base.__name__)
        ):
            return True
    return any(
        (frame.f_globals.get("__name__"), frame.f_code.co_name) in _CONNECT_FUNCTIONS
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _classify_status(error: Any) -> Finding | None:
    """Only a response counts: an exception with a bare `status_code` may never have had one."""
    packages = _list_packages(error)
    if "aiohttp" in packages and error.__cause__ is not None:
        return None  # aiohttp reports a response that it cannot parse with the status 400
    response: Any = error if packages & {"aiohttp", "urllib"} else getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(response, "status", None)
    if not isinstance(status, int):
        return None
    headers = getattr(response, "headers", None) or ()
    return "not_applied" if is_rejection(status, headers) else "unknown"


def _classify_other_protocol(error: Any) -> Finding | None:
    packages = _list_packages(error)
    if packages & _EMBEDDED_DATABASES:
        return "unknown"
    if "subprocess" in packages and hasattr(error, "returncode"):
        is_lost = error.returncode in _CURL_UNANSWERED and _runs_curl(error.cmd)
        return "unanswered" if is_lost else "unknown"
    if "grpc" in packages:  # UNAVAILABLE differs for a refused and a lost connection in text only
        return "unanswered" if error.code().name in _GRPC_UNANSWERED else "unknown"
    if sqlstate := getattr(error, "sqlstate", None):
        return "unanswered" if sqlstate.startswith(("08", "57P")) else "unknown"
    return None


def _runs_curl(command: Any) -> bool:
    arguments = cast(list[object], command) if isinstance(command, list | tuple) else [command]
    words = " ".join(map(str, arguments)).split()
    return any(PurePath(word).name == "curl" for word in words)
