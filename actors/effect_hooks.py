"""Reports to a write's `WriteTracker` the effects that are not requests of a hooked HTTP client.

Outside a write each hook only reads `current_tracker`.
"""

import inspect
import os
import sys
from collections.abc import Callable, Container
from contextlib import suppress
from functools import cache, partial, wraps
from operator import attrgetter
from types import CodeType
from typing import Any

from ..events.write_evidence import current_tracker
from .import_hooks import Patch, patch_on_import

_PRODUCT_PACKAGE = __name__.partition(".")[0]
_CLIENT_PACKAGES = frozenset(
    {_PRODUCT_PACKAGE, "httpx", "httpx2", "httpcore", "httpcore2", "aiohttp", "aiohappyeyeballs"}
    | {"requests", "urllib3", "botocore", "openai", "anthropic", "mcp"}
)
# Their threads inherit the tracker, or serve a library whose requests are hooked.
_THREAD_PACKAGES = _CLIENT_PACKAGES | {"anyio", "grpc", "ray", "s3transfer", "tqdm"}
_IGNORED_MODULES = frozenset(
    {"importlib._bootstrap", "importlib._bootstrap_external", "_frozen_importlib"}
    | {"_frozen_importlib_external", "tempfile", "logging", "platform", "ctypes.util"}
    | {"http.client", "asyncio.selector_events"}
)
_POOL_MODULES = ("concurrent.futures.thread", "asyncio.base_events")
_HOOK_MODULES = (__name__, f"{__package__}.web.request_hooks")
_AUDIT_EVENTS = frozenset(
    {"open", "os.remove", "os.rename", "os.rmdir", "os.truncate", "os.link", "os.symlink"}
    | {"os.system", "os.fork", "os.forkpty", "os.exec", "os.spawn", "os.posix_spawn"}
)
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, GeneratorExit)
_SQL_READS = ("SELECT", "BEGIN", "PRAGMA", "ROLLBACK", "COMMIT")
_MONITORING_TOOL_IDS = (4, 3)  # CPython reserves the others

_GRPC_METHODS = tuple(
    f"{arity}MultiCallable.{method}"
    for arity in ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
    for method in ("__call__", "with_call", "future")
)
_PRIMP_FUNCTIONS = ("request", "get", "post", "put", "patch", "delete")
# These send from native code, or pass work to a thread or process that may already be running.
_OPAQUE_FUNCTIONS = {
    "multiprocessing.process": ("BaseProcess.start",),
    "multiprocessing.pool": (
        *("Pool.apply_async", "Pool._map_async", "Pool.imap", "Pool.imap_unordered"),
    ),
    "concurrent.futures.process": ("ProcessPoolExecutor.submit",),
    "concurrent.futures.interpreter": ("InterpreterPoolExecutor.submit",),
    "grpc._channel": tuple(f"_{name}" for name in _GRPC_METHODS),
    "grpc.aio._channel": _GRPC_METHODS,
    "psycopg": tuple(
        f"{cursor}.{method}"
        for cursor in ("Cursor", "AsyncCursor")
        for method in ("execute", "executemany", "copy", "stream")
    ),
    "asyncpg.connection": ("Connection.execute", "Connection._do_execute"),
    "primp": tuple(
        f"{owner}{name}" for owner in ("", "Client.", "AsyncClient.") for name in _PRIMP_FUNCTIONS
    ),
}
# The hooked HTTP clients use these too, so the caller decides.
_SEND_FUNCTIONS = {
    "socket": ("socket.send", "socket.sendall", "socket.sendto", "socket.sendfile"),
    "ssl": ("SSLSocket.send", "SSLSocket.write"),
    "asyncio.streams": ("StreamWriter.write", "StreamWriter.writelines"),
}


def _is_ignored_caller(packages: Container[str] = _CLIENT_PACKAGES, module: str = "") -> bool:
    """Inspect the stack up to the first frame outside the standard library."""
    frame = inspect.currentframe()
    while frame:
        name = str(frame.f_globals.get("__name__"))
        if name in _IGNORED_MODULES or name == module:
            return True
        package = name.partition(".")[0]
        if name not in _HOOK_MODULES and package not in sys.stdlib_module_names:
            return package in packages
        frame = frame.f_back
    return False


def _is_ignored_thread() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "threading"):
        frame = frame.f_back
    is_pool_thread = frame is not None and frame.f_globals.get("__name__") in _POOL_MODULES
    return is_pool_thread or _is_ignored_caller(_THREAD_PACKAGES)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _AUDIT_EVENTS or (tracker := current_tracker.get()) is None:
        return
    if event == "open":
        path, _, flags = arguments
        if not flags & _WRITE_FLAGS or isinstance(path, int) or path == os.devnull:
            return
    # `Popen` has its own hook, which leaves out a program that fails to start.
    if not _is_ignored_caller(module="subprocess"):
        tracker.record_untracked_effect()


def _hook_functions(
    paths: tuple[str, ...], is_ignored: Callable[[], bool] | None, module: Any
) -> None:
    for path in paths:
        owner_name, _, name = path.rpartition(".")
        with suppress(AttributeError, TypeError):  # absent or immutable in this release
            owner = attrgetter(owner_name)(module) if owner_name else module
            setattr(owner, name, _wrap_function(getattr(owner, name), is_ignored))


def _wrap_function(original: Any, is_ignored: Callable[[], bool] | None) -> Any:
    @wraps(original)
    def report_effect(*args: Any, **kwargs: Any) -> Any:
        if (tracker := current_tracker.get()) and not (is_ignored and is_ignored()):
            tracker.record_untracked_effect()
        return original(*args, **kwargs)

    if inspect.iscoroutinefunction(original):
        inspect.markcoroutinefunction(report_effect)
    return report_effect


def _hook_event_loop(class_name: str, module: Any) -> None:
    """An asyncio protocol writes through a transport, which uvloop implements in native code."""
    loop_class = getattr(module, class_name)
    connect = loop_class.create_connection

    @wraps(connect)
    async def create_connection(*args: Any, **kwargs: Any) -> Any:
        tracker = current_tracker.get()
        is_reported = tracker is not None and not _is_ignored_caller()
        connection = await connect(*args, **kwargs)
        if tracker and is_reported:
            tracker.record_untracked_effect()
        return connection

    loop_class.create_connection = create_connection


def _report_statement(statement: str) -> None:
    if (tracker := current_tracker.get()) and not statement.lstrip().upper().startswith(_SQL_READS):
        tracker.record_untracked_effect()


def _hook_sqlite(module: Any) -> None:
    """A trace callback also covers a connection that was opened before the write."""
    connect = module.connect

    @wraps(connect)
    def open_connection(*args: Any, **kwargs: Any) -> Any:
        connection = connect(*args, **kwargs)
        if not _is_ignored_caller({_PRODUCT_PACKAGE}):
            connection.set_trace_callback(_report_statement)
        return connection

    module.connect = open_connection


def _report_exception(code: CodeType, offset: int, error: BaseException) -> None:
    """Called for each frame that `error` is raised in or propagates to."""
    if (tracker := current_tracker.get()) is None or isinstance(error, _CONTROL_FLOW):
        return
    frame = inspect.currentframe()
    if frame and (frame := frame.f_back):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names and package not in _THREAD_PACKAGES:
            tracker.record_exception(code)


@cache
def monitor_exceptions() -> None:
    """Monitoring stays enabled, since each change makes CPython instrument all code again."""
    monitoring = sys.monitoring
    for tool_id in _MONITORING_TOOL_IDS:
        with suppress(ValueError):  # another tool has this id
            monitoring.use_tool_id(tool_id, _PRODUCT_PACKAGE)
            monitoring.register_callback(tool_id, monitoring.events.RAISE, _report_exception)
            monitoring.set_events(tool_id, monitoring.events.RAISE)
            return


@cache
def install_effect_hooks() -> None:
    sys.addaudithook(_handle_audit_event)
    patches: dict[str, Patch] = {
        "threading": partial(_hook_functions, ("Thread.start",), _is_ignored_thread),
        "asyncio.base_events": partial(_hook_event_loop, "BaseEventLoop"),
        "uvloop": partial(_hook_event_loop, "Loop"),
        "sqlite3": _hook_sqlite,
        "sqlite3.dbapi2": _hook_sqlite,
    }
    for name, paths in _OPAQUE_FUNCTIONS.items():
        patches[name] = partial(_hook_functions, paths, None)
    for name, paths in _SEND_FUNCTIONS.items():
        patches[name] = partial(_hook_functions, paths, _is_ignored_caller)
    patch_on_import(patches)
