"""This process as Ray's driver, by default of a private Ray that talks only to loopback."""

import logging
import os
import shutil
import signal
import site
import tempfile
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import psutil

from ..actors.home import Home

_MARK = "MISSIONLOG_RUN"  # inherited by every process of one run; its value is the run's folder
FOR_WORKERS = {
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "PYTHONHASHSEED": "0",  # a resumed agent must walk a set in the same order
    "PYTHONUNBUFFERED": "1",
}
_ENVIRONMENT = FOR_WORKERS | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` makes Ray build a second environment
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # or SIGTERM prints a stack and aborts
}


def _marked(environment: dict[str, str] | None, folder: str) -> bool:
    return environment is not None and environment.get(_MARK) == folder


def sweep(home: Home) -> bool:
    """End the processes of this folder's last run, and remove its files. False if there is none."""
    record = home.path / "run"
    if not record.exists():
        return False
    folder = record.read_text("utf-8")
    while left := [
        process
        for process in psutil.process_iter(["environ"])
        if _marked(process.info["environ"], folder) and process.pid != os.getpid()
    ]:
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, timeout=0.05)
    if Path(folder).name.startswith("missionlog-"):
        shutil.rmtree(folder, ignore_errors=True)
    record.unlink()
    return True


@contextmanager
def run_folder(home: Home) -> Generator[Path]:
    """A private folder, and an environment that marks this run. Neither outlasts it."""
    # Not in TMPDIR or the state folder: the path of a Unix socket has at most 107 bytes.
    folder = Path(tempfile.mkdtemp(prefix="missionlog-", dir="/tmp"))
    (home.path / "run").write_text(str(folder), "utf-8")
    before = dict(os.environ)
    os.environ.update(_ENVIRONMENT, **{_MARK: str(folder)})
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield folder
    finally:
        os.environ.clear()
        os.environ.update(before)
        sweep(home)
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


@contextmanager
def connected(namespace: str, **options: Any) -> Generator[Any]:
    import ray as untyped  # it reads the environment as it is imported

    ray = cast(Any, untyped)
    # Or Ray prints on standard output that an actor died, which Missionlog recovers from.
    ray._private.worker._worker_logs_enabled = False
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(namespace=namespace, log_to_driver=False, logging_level=logging.ERROR, **options)
        signal.signal(signal.SIGTERM, handler)  # Ray has set its own
        yield ray
    finally:
        for stop in (signal.SIGINT, signal.SIGTERM):  # a second one must not leave processes behind
            signal.signal(stop, signal.SIG_IGN)
        ray.shutdown()


@contextmanager
def private(home: Home) -> Generator[Any]:
    with run_folder(home) as folder:
        # Unless this file is in its HOME, Ray asks cloud metadata addresses where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        (folder / "token").write_text(os.urandom(32).hex())
        os.environ.pop("RAY_AUTH_TOKEN", None)
        os.environ.update(
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # bind loopback, and look up no public route
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN_PATH=str(folder / "token"),
            MISSIONLOG_USER_HOME=str(Path.home()),
            PYTHONUSERBASE=site.getuserbase(),
            HOME=str(folder),
        )
        with connected(
            "missionlog",
            address="local",
            include_dashboard=False,
            _temp_dir=str(folder),
            _system_config={
                "enable_metrics_collection": False,
                "task_events_report_interval_ms": 0,
            },
        ) as ray:
            yield ray
