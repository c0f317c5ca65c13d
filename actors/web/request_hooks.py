"""Hooks in the HTTP libraries that report the requests of a write to its `WriteTracker`.

They sit below the retry loops of SDKs, so every attempt passes them. Outside a write they only
read `current_tracker`.
"""

import errno
import inspect
from collections.abc import AsyncIterator, Callable, Container, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any
from urllib.parse import urlsplit

from ...events.error_evidence import UNSENT_HEADER, is_rejection
from ...events.request_content import decompress_body
from ...events.write_evidence import RepeatRefusedError, TrackedRequest, current_tracker
from ..effect_hooks import install_effect_hooks, monitor_exceptions
from ..import_hooks import patch_on_import
from .delivery import get_idempotency_header
from .tickets import HEADER

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE", "CONNECT", "QUERY", "PROPFIND")
_TRACKED = "_missionlog_request"  # the attribute that links a library's object to its request
_BODY = "_missionlog_body"
_CONNECTION_KEY = "_missionlog_connection_key"
_UNSENT_MESSAGE = "The request was not sent: the recorder did not reach the server."


def _begin_request(
    method: str,
    url: str,
    headers: Iterable[tuple[str, str]],
    body: object,
    error_class: type[Any],
    is_declared_write: bool = False,
) -> TrackedRequest | None:
    """A refusal is raised as the library's `error_class`, which the caller's code expects."""
    tracker = current_tracker.get()
    is_safe = method.upper() in _SAFE_METHODS and not is_declared_write
    if tracker is None or (is_safe and method.upper() != "GET"):  # some services act on a GET
        return None
    fields = {name.lower(): value for name, value in headers}
    if isinstance(body, str):
        body = body.encode(errors="backslashreplace")
    if isinstance(body, bytes | bytearray):
        boundary = fields.get("content-type", "").partition("boundary=")[2].strip('"')
        content = bytes(body).replace(boundary.encode(), b"") if boundary else bytes(body)
        content = decompress_body(content)
    else:  # a stream cannot be read twice, so only its length tells it from another
        content = fields.get("content-length", "").encode()
    key = get_idempotency_header(fields)
    parts = urlsplit(url)
    target = f"{method.upper()} {fields.get('host', parts.hostname)}{parts.path}"
    try:
        return tracker.begin_request(target, f"{parts.query}\n".encode() + content, key, is_safe)
    except RepeatRefusedError as refusal:
        error = error_class(str(refusal))
        error.write_evidence = refusal.write_evidence
        raise error from None


@contextmanager
def _report_send_errors(tracked: TrackedRequest) -> Generator[None]:
    try:
        with current_tracker.set(None):  # a transport may be built on another hooked library
            yield
    except BaseException as error:
        tracked.record_error(error)
        raise


@contextmanager
def _report_body_errors(tracked: TrackedRequest) -> Generator[None]:
    """SDKs also retry a request whose successful response breaks off."""
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException:
        _report_lost_body(tracked)
        raise


def _report_lost_body(tracked: TrackedRequest) -> None:
    if tracked.outcome == "applied":
        tracked.record_outcome("unanswered")


def _report_status(tracked: TrackedRequest, status: int, headers: Container[str]) -> None:
    if is_rejection(status, headers):
        tracked.record_outcome("not_applied")
    elif status >= 500:
        tracked.record_outcome("unknown")
    else:
        monitor_exceptions()
        tracked.is_redirected = status >= 300
        tracked.record_outcome("applied")


def _is_connect_failure(status: int, headers: Container[str]) -> bool:
    """Whether the recorder generated this response because it could not connect."""
    return status == 502 and UNSENT_HEADER in headers


def _report_attempt(method: str) -> None:
    """For the clients that connect before they reach the hook that tracks a request."""
    if (tracker := current_tracker.get()) and method.upper() not in _SAFE_METHODS:
        tracker.record_unsafe_attempt()


def _wrap_method(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method by the decorated function, whose first parameter is the original."""

    def replace_method(hook: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def call_hook(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, name, call_hook)

    return replace_method


@cache
def _define_stream_class(httpx: Any) -> type[Any]:
    class TrackedStream(httpx.SyncByteStream, httpx.AsyncByteStream):
        def __init__(self, stream: Any, tracked: TrackedRequest) -> None:
            self._stream, self._tracked = stream, tracked

        def __iter__(self) -> Iterator[bytes]:
            with _report_body_errors(self._tracked):
                yield from self._stream

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with _report_body_errors(self._tracked):
                async for chunk in self._stream:
                    yield chunk

        def close(self) -> None:
            self._stream.close()

        async def aclose(self) -> None:
            await self._stream.aclose()

    return TrackedStream


def _begin_httpx_request(httpx: Any, request: Any) -> TrackedRequest | None:
    if current_tracker.get() is None or request.extensions.get("effect", "write") != "write":
        return None
    body = request.read() if isinstance(request.stream, httpx.ByteStream) else None
    headers = request.headers.items()
    url, is_declared_write = str(request.url), "effect" in request.extensions
    return _begin_request(
        request.method, url, headers, body, httpx.TransportError, is_declared_write
    )


def _track_httpx_response(httpx: Any, tracked: TrackedRequest, response: Any) -> Any:
    _report_status(tracked, response.status_code, response.headers)
    response.stream = _define_stream_class(httpx)(response.stream, tracked)
    return response


def track_async_transport(httpx: Any, transport: Any) -> None:
    """Hook an asynchronous `transport`, a class or an instance, of the module httpx or httpx2."""

    @_wrap_method(transport, "handle_async_request")
    async def send_async_request(handle: Any, *args: Any, **kwargs: Any) -> Any:
        request = kwargs.get("request") or args[-1]
        if (tracked := _begin_httpx_request(httpx, request)) is None:
            with current_tracker.set(None):  # its connection is not an effect
                return await handle(*args, **kwargs)
        with _report_send_errors(tracked):
            response = await handle(*args, **kwargs)
            if _is_connect_failure(response.status_code, response.headers):
                await response.aclose()
                raise httpx.ConnectError(_UNSENT_MESSAGE, request=request)
        return _track_httpx_response(httpx, tracked, response)


def _patch_httpx(httpx: Any) -> None:
    @_wrap_method(httpx.HTTPTransport, "handle_request")
    def send_request(handle: Any, transport: Any, request: Any) -> Any:
        if (tracked := _begin_httpx_request(httpx, request)) is None:
            return handle(transport, request)
        with _report_send_errors(tracked):
            response = handle(transport, request)
            if _is_connect_failure(response.status_code, response.headers):
                response.close()
                raise httpx.ConnectError(_UNSENT_MESSAGE, request=request)
        return _track_httpx_response(httpx, tracked, response)

    track_async_transport(httpx, httpx.AsyncHTTPTransport)


def _patch_aiohttp(aiohttp: Any) -> None:
    @_wrap_method(aiohttp.BaseConnector, "connect")
    def open_connection(connect: Any, connector: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        _report_attempt(req.method)
        return connect(connector, req, *args, **kwargs)

    @_wrap_method(aiohttp.ClientRequest, "send")
    async def send_request(send: Any, request: Any, connection: Any) -> Any:
        # A request with a call token is from this product's transports, which classify their own.
        if current_tracker.get() is None or HEADER in request.headers:
            return await send(request, connection)
        body, headers = getattr(request.body, "_value", None), request.headers.items()
        error_class = aiohttp.ClientConnectionError
        tracked = _begin_request(request.method, str(request.url), headers, body, error_class)
        if tracked is None:
            return await send(request, connection)
        with _report_send_errors(tracked):
            response = await send(request, connection)
        setattr(response, _TRACKED, tracked)
        setattr(response, _CONNECTION_KEY, request.connection_key)
        return response

    @_wrap_method(aiohttp.ClientResponse, "start")
    async def read_head(start: Any, response: Any, connection: Any) -> Any:
        if (tracked := getattr(response, _TRACKED, None)) is None:
            return await start(response, connection)
        with _report_send_errors(tracked):
            await start(response, connection)
            if _is_connect_failure(response.status, response.headers):
                cause = ConnectionRefusedError(errno.ECONNREFUSED, _UNSENT_MESSAGE)
                raise aiohttp.ClientConnectorError(getattr(response, _CONNECTION_KEY), cause)
        _report_status(tracked, response.status, response.headers)
        return response

    @_wrap_method(aiohttp.ClientResponse, "read")
    async def read_body(read: Any, response: Any) -> Any:
        if (tracked := getattr(response, _TRACKED, None)) is None:
            return await read(response)
        with _report_body_errors(tracked):
            return await read(response)


def _patch_http_client(client: Any) -> None:
    @_wrap_method(client.HTTPConnection, "endheaders")
    def send_head(send: Any, connection: Any, message_body: Any = None, **options: Any) -> None:
        setattr(connection, _TRACKED, None)
        if current_tracker.get() is None or not connection._buffer:
            return send(connection, message_body, **options)
        request_line, *lines = (line.decode("latin-1") for line in connection._buffer)
        method, url = request_line.split(" ")[:2]
        headers = [line.partition(": ")[::2] for line in lines]
        body = getattr(connection, _BODY, message_body)
        try:
            tracked = _begin_request(method, url, headers, body, ConnectionError)
        except ConnectionError:
            connection._buffer.clear()
            connection.close()
            raise
        if tracked is None:
            return send(connection, message_body, **options)
        setattr(connection, _TRACKED, tracked)
        with _report_send_errors(tracked):
            send(connection, message_body, **options)

    @_wrap_method(client.HTTPConnection, "getresponse")
    def read_head(get_response: Any, connection: Any) -> Any:
        if (tracked := connection.__dict__.pop(_TRACKED, None)) is None:
            return get_response(connection)
        with _report_send_errors(tracked):
            response = get_response(connection)
            if _is_connect_failure(response.status, response.headers):
                response.close()
                connection.close()
                raise ConnectionRefusedError(errno.ECONNREFUSED, _UNSENT_MESSAGE)
        _report_status(tracked, response.status, response.headers)
        setattr(response, _TRACKED, tracked)
        return response

    @_wrap_method(client.HTTPResponse, "read")
    def read_body(read: Any, response: Any, amt: int | None = None) -> bytes:
        if (tracked := getattr(response, _TRACKED, None)) is None:
            return read(response, amt)
        with _report_body_errors(tracked):
            data = read(response, amt)
        if amt and not data and response.length:  # a bounded read does not raise at a premature end
            _report_lost_body(tracked)
        return data


def _patch_urllib3(module: Any) -> None:
    """urllib3 sends through http.client, but gives it the body only after the headers."""

    @_wrap_method(module.HTTPConnection, "request")
    def send_request(
        send: Any,
        connection: Any,
        method: str,
        url: str,
        body: Any = None,
        *rest: Any,
        **options: Any,
    ) -> None:
        if current_tracker.get() is None:
            return send(connection, method, url, body, *rest, **options)
        setattr(connection, _BODY, body)
        try:
            send(connection, method, url, body, *rest, **options)
        except BaseException as error:
            if (tracked := getattr(connection, _TRACKED, None)) and tracked.outcome == "pending":
                tracked.record_error(error)
            raise
        finally:
            delattr(connection, _BODY)


def _patch_urllib3_pool(module: Any) -> None:
    @_wrap_method(module.HTTPConnectionPool, "urlopen")
    def open_url(urlopen: Any, pool: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        _report_attempt(method)
        return urlopen(pool, method, *args, **kwargs)


def _patch_thread_pool(module: Any) -> None:
    """A pool's threads do not inherit context variables, so their requests would be missed."""

    @_wrap_method(module.ThreadPoolExecutor, "submit")
    def submit_job(submit: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (tracker := current_tracker.get()) is None or _is_interpreter_pool(executor):
            return submit(executor, function, *args, **kwargs)

        def run_with_tracker() -> Any:
            with current_tracker.set(tracker):
                return function(*args, **kwargs)

        return submit(executor, run_with_tracker)


def _is_interpreter_pool(executor: object) -> bool:
    """Its jobs are pickled for another interpreter, which rules out a closure."""
    return any(base.__name__ == "InterpreterPoolExecutor" for base in type(executor).__mro__)


def _patch_subprocess(subprocess: Any) -> None:
    @_wrap_method(subprocess.Popen, "__init__")
    def start_process(start: Any, *args: Any, **kwargs: Any) -> None:
        start(*args, **kwargs)
        if (tracker := current_tracker.get()) and not _is_platform_probe():
            tracker.record_untracked_effect()


def _patch_async_subprocess(module: Any) -> None:
    """uvloop, which Ray's workers use, starts a process without `Popen`."""

    @_wrap_method(module.Process, "__init__")
    def initialize_process(initialize: Any, *args: Any, **kwargs: Any) -> None:
        initialize(*args, **kwargs)
        if tracker := current_tracker.get():
            tracker.record_untracked_effect()


def _is_platform_probe() -> bool:
    """SDKs call `platform` for their User-Agent header, and it runs programs such as `uname`."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "subprocess"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") in ("platform", "ctypes.util")


@cache
def install_request_hooks() -> None:
    """Hook the libraries that are loaded, and each other one when it is imported."""
    install_effect_hooks()
    patch_on_import(
        {
            "httpx": _patch_httpx,
            "httpx2": _patch_httpx,
            "aiohttp": _patch_aiohttp,
            "http.client": _patch_http_client,
            "urllib3.connection": _patch_urllib3,
            "urllib3.connectionpool": _patch_urllib3_pool,
            "concurrent.futures.thread": _patch_thread_pool,
            "subprocess": _patch_subprocess,
            "asyncio.subprocess": _patch_async_subprocess,
        }
    )
