"""`missionlog record`: runs a program whose HTTP passes the recorder."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from itertools import groupby

from ..actors.web.environment import merged
from ..gateway import ApiError, AsyncClient


async def record(
    client: AsyncClient,
    command: list[str],
    environment: dict[str, str],
    secrets: list[str],
    quiet: bool,
    replay: str,
) -> tuple[str, int]:
    """Returns the mission, and the exit status as a shell gives it. `quiet` keeps stdout free."""
    # Any other argument may be a password, and nothing can be taken out of the log.
    words = [command[0], *(word if os.path.isfile(word) else "…" for word in command[1:])]  # noqa: PTH113
    shown = " ".join(word for word, _ in groupby(words)).encode(errors="backslashreplace").decode()
    recording = await client.begin_recording(shown, secrets, replay)
    loop, stops = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {stop: signal.getsignal(stop) for stop in stops}
    try:
        child = await asyncio.create_subprocess_exec(
            *command,
            env=merged(environment, recording["environment"]),
            stdout=sys.stderr if quiet else None,
            close_fds=False,
        )
    except OSError as error:
        status, message = 126, f"Cannot run {command[0]}: {error.strerror}."
        print(message, file=sys.stderr)
    else:

        def forward(stop: int) -> None:
            # A terminal sends its Ctrl-C to the program itself.
            with suppress(ProcessLookupError):
                if stop != signal.SIGINT or not sys.stdin.isatty():
                    child.send_signal(stop)

        for stop in stops:
            loop.add_signal_handler(stop, forward, stop)
        code = await child.wait()
        for stop in stops:
            loop.remove_signal_handler(stop)
            signal.signal(stop, before[stop])
        status = code if code >= 0 else 128 - code
        message = f"The program exited with status {status}."
    try:
        await client.callback(recording["token"], "failed" if status else "success", message)
        await client.results(recording["missionId"], wait=30)
    except ApiError as error:
        print(f"The end of the recording is not stored. {error}", file=sys.stderr)
    return recording["missionId"], status
