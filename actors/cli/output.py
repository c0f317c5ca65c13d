"""Reads what a CLI prints, as it prints it, and keeps that as the run log."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...events.errors import MISSHAPEN, UnansweredError

LIMIT = 32 << 20  # of each stream in the run log, and of a line

# What a program prints need not have the shape that its maker documents.


class Output:
    def __init__(self, hear: Callable[[Any], None]) -> None:
        self._hear = hear
        self._lines, self._errors, self._line = bytearray(), bytearray(), bytearray()

    @property
    def errors(self) -> bytes:
        return bytes(self._errors or self._lines)

    def log(self, notes: list[str]) -> bytes:
        parts = self._lines + self._line, self._errors, "\n".join(notes).encode()
        return b"\n".join(part for part in parts if part)

    def _take_errors(self, chunk: bytes) -> None:
        if len(self._errors) < LIMIT:
            self._errors += chunk

    def _take_lines(self, chunk: bytes) -> None:
        *ends, start = chunk.split(b"\n")
        for end in ends:
            line, self._line = self._line + end, bytearray()
            # Each piece of a message comes again in the whole, where a secret can be found.
            piece = b'"stream_event"' in line[:30] or b'"delta":true' in line[-20:]
            if not piece and len(self._lines) < LIMIT:
                self._lines += line + b"\n"
            with suppress(*MISSHAPEN):
                self._hear(json.loads(line))
        if len(self._line) < LIMIT:
            self._line += start

    async def read(self, child: asyncio.subprocess.Process, idle: float | None) -> int:
        """Returns the exit status."""
        loop = asyncio.get_running_loop()

        async def drain(stream: Any, take: Callable[[bytes], None]) -> None:
            while chunk := await stream.read(1 << 16):
                if idle and not silence.expired():
                    silence.reschedule(loop.time() + idle)
                take(chunk)

        try:
            async with asyncio.timeout(idle) as silence:
                errors = asyncio.create_task(drain(child.stderr, self._take_errors))
                try:
                    await drain(child.stdout, self._take_lines)
                    await errors
                finally:
                    errors.cancel()
                    await asyncio.wait([errors])
                self._take_lines(b"\n" * bool(self._line))
                return await child.wait()
        except TimeoutError:
            raise UnansweredError(f"It printed nothing for {idle:g} s, its idle_timeout.") from None
