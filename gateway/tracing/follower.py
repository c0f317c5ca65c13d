"""Follows the log and sends each span as it ends. All that it must remember is a position."""

import asyncio
import logging
import os
from contextlib import suppress

from cachetools import LRUCache

from ...actors.home import Home
from ...events.requests import Extent, Follow, Read
from ...events.rows import Row
from ...events.writer import Submit
from .intervals import TELLING, Interval, Intervals
from .sender import Sender, UnsentError
from .spans import Spans
from .variables import Target

_logger = logging.getLogger(__name__)

_MISSIONS = 20_000  # whose open spans are kept in memory; those of others are read again
_BATCH = 2_000  # rows
_BATCH_WITH_CONTENT = 200
# Seconds between requests. No mission waits for a span, and a request costs as much as 100 do.
PAUSE = 0.5
_LONGEST_PAUSE = 30


class Follower:
    def __init__(self, home: Home, submit: Submit, target: Target) -> None:
        self._file, self._submit, self._target = home.path / "traced", submit, target
        self._spans, self._sender = Spans(submit, target.content), Sender(target)
        self._missions: LRUCache[str, Intervals] = LRUCache(_MISSIONS)
        self._position = -1
        self._failures = 0
        self._hurry, self._tried = asyncio.Event(), asyncio.Event()

    def _save(self, position: int) -> None:
        self._position = position
        with suppress(OSError):  # then a restart sends some spans again
            with (draft := self._file.with_suffix(".new")).open("w") as file:
                print(position, file=file, flush=True)
                os.fsync(file.fileno())
            draft.replace(self._file)

    async def _begin(self) -> None:
        """The first time, what the log held when the server opened it is left out."""
        opened, latest = await self._submit(Extent())
        saved = -1
        with suppress(OSError, ValueError):
            saved = int(self._file.read_text("utf-8"))
        self._save(saved if 0 <= saved <= latest else opened)

    async def _recall(self, row: Row) -> Intervals:
        """The row's mission as it stood before the row."""
        fold, seq = Intervals(row) if row.seq == 1 else None, 0
        while not fold or seq < row.seq - 1:
            page: list[Row] = await self._submit(
                Read(row.mission, seq, min(row.seq - 1 - seq, _BATCH))
            )
            fold, seq = fold or Intervals(page[0]), page[-1].seq
            for earlier in page:
                fold.apply(earlier)
        return fold

    async def _export(self, rows: list[Row]) -> None:
        ended: list[Interval] = []
        touched: dict[str, Intervals] = {}
        for row in rows:
            if row.type in TELLING:
                if not (fold := touched.get(row.mission)):
                    fold = self._missions.pop(row.mission, None) or await self._recall(row)
                    touched[row.mission] = fold
                ended += fold.apply(row)
        if rejected := await self._sender.send(await self._spans.of(ended)):
            _logger.error("%s rejected %d spans, which are not sent again", self._target, rejected)
        # Only now, so that after a failure the folds are read anew up to the position.
        self._missions.update({name: fold for name, fold in touched.items() if not fold.over})
        self._save(rows[-1].position)

    async def _turn(self) -> float:
        """Returns how long to pause."""
        limit = _BATCH_WITH_CONTENT if self._target.content else _BATCH
        try:
            await self._export(rows := await self._submit(Follow(self._position, limit)))
        except Exception as error:
            if not self._failures:
                unforeseen = not isinstance(error, UnsentError)
                _logger.warning("Spans wait in the log. %s", error, exc_info=unforeseen)
            self._failures += 1
            return min(PAUSE * 2 ** min(self._failures, 10), _LONGEST_PAUSE)
        if self._failures:
            _logger.info("Spans reach %s again", self._target)
        self._failures = 0
        return PAUSE if len(rows) < limit else 0

    async def run(self) -> None:
        await self._begin()
        self._tried.set()
        while True:
            pause = await self._turn()
            self._tried.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), pause)
            self._hurry.clear()

    async def flush(self) -> None:
        """Returns once all that is committed now has been sent, or one more try has failed."""
        _, latest = await self._submit(Extent())
        failures = self._failures
        while self._position < latest and self._failures <= failures:
            self._tried.clear()
            self._hurry.set()
            await self._tried.wait()
