"""What is done with the past: replay, bundles, checks, queries, erasure and backup."""

import asyncio
import json
import shutil
import sys
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from ..actors.programs import finished
from ..actors.replay.process import replay
from ..events import Json, bundles
from ..events.audit import backups
from ..events.audit.seals import Signer, key_of
from ..events.errors import InputError, LogError, NotFoundError
from ..events.folds import Mission
from ..events.heads import Head
from ..events.model import MissionImported
from ..events.recording import gather
from ..events.requests import Adopt, Erase, Reveal, Snapshot
from ..events.rows import decode, seal
from ..events.state_files import SIGNING_KEY
from . import bodies
from .approvals import Approvals
from .operations import Operations

QUERY_TIME = 60  # seconds
_AUDIT = "missionlog.events.audit"


class Archive:
    def __init__(self, operations: Operations) -> None:
        self._operations, self._home = operations, operations.settings.home
        self.still = asyncio.Lock()  # while it is held, nothing is erased
        self._places = asyncio.Semaphore(2)  # each job has a process, and most a copy of the log
        self._copies: set[asyncio.Future[None]] = set()  # each is done when its copy has gone
        shutil.rmtree(self._home.path / "copies", ignore_errors=True)  # that a crash has left

    async def state(self, mission: str, at: int | None) -> Json:
        rows = (await self._operations.writer(mission).rows())[:at]
        head, fold = Head(rows[0]), Mission(map(decode, rows))
        for row in rows[1:]:
            head.apply(row)
        return {
            **await self._operations.results_of(head.outline()),
            "seq": rows[-1].seq,
            "time": decode(rows[-1]).time,
            "parent": fold.registered.parent,
            "steps": [
                bodies.execution(number, step)
                | {"calls": list(map(bodies.call, step.calls.values()))}
                for number, step in enumerate(fold.steps.values(), 1)
            ],
            "approvals": await Approvals(self._operations).of(fold),
        }

    async def replay(self, mission: str) -> Json:
        operations = self._operations
        async with self._places:
            recording = await gather(operations.writer(mission), operations.submit)
            recording.secrets = await operations.submit(Reveal(mission, []))
            return await replay(recording, operations.settings, self._home.masking_key())

    async def replay_bundle(self, data: bytes) -> Json:
        async with self._places:
            recording = await asyncio.to_thread(bundles.read, data)
            return await replay(recording, self._operations.settings)

    async def export(self, mission: str) -> bytes:
        recording = await gather(self._operations.writer(mission), self._operations.submit)
        last, signer = recording.rows[-1], Signer(self._home.path / SIGNING_KEY)
        recording.seal = signer.seal([(mission, last.seq, last.hash)]).decode()
        return await asyncio.to_thread(bundles.write, recording)

    async def adopt(self, data: bytes) -> Json:
        recording = await asyncio.to_thread(bundles.read, data)
        note = seal(
            MissionImported(key=recording.rows[-1].hash[:16], signer=key_of(recording.seal))
        )
        added = await self._operations.submit(Adopt(recording.rows, recording.blobs, note))
        return {"missionId": recording.mission, "events": len(recording.rows), "imported": added}

    async def erase(self, missions: list[str], before: datetime | None = None) -> Json:
        time = before and int(
            (before if before.tzinfo else before.replace(tzinfo=UTC)).timestamp() * 1e6
        )
        async with self.still:
            await asyncio.gather(*map(asyncio.shield, self._copies))
            spared = self._operations.ledger
            erased, sharing = await self._operations.submit(Erase(missions, time, spared))
        return {"erased": erased, "shared_with": sharing}

    @asynccontextmanager
    async def _copy(self) -> AsyncGenerator[Path]:
        (copies := self._home.path / "copies").mkdir(exist_ok=True)
        async with self._places:
            folder = Path(tempfile.mkdtemp(dir=copies))
            gone: asyncio.Future[None] = asyncio.Future()
            try:
                async with self.still:
                    self._copies.add(gone)
                    await self._operations.submit(Snapshot(str(folder)))
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
                self._copies.discard(gone)
                gone.set_result(None)

    @staticmethod
    async def _work(folder: Path, job: Json, patience: float | None = None) -> Json:
        command = [sys.executable, "-P", "-m", _AUDIT, str(folder)]
        try:
            printed, ending = await finished(command, json.dumps(job).encode(), patience)
        except TimeoutError:
            raise InputError(f"The query was stopped after {patience:g} s.") from None
        if not printed:
            raise LogError(f"Reading a copy of the log failed with {ending}")
        if "error" in (outcome := json.loads(printed)):
            raise InputError(outcome["error"])
        return outcome

    async def verify(
        self, mission: str | None, kept: str | None, key: str | None, sealing: bool = False
    ) -> Json:
        async with self._copy() as folder:
            if kept is not None:
                (folder / "kept").write_text(kept, errors="replace")
            outcome = await self._work(folder, {"mission": mission, "key": key, "seal": sealing})
            if mission and outcome["intact"] and not outcome["missions"]:
                raise NotFoundError("Mission not found")
            sealed = sealing and outcome["intact"]
            return outcome | ({"seal": (folder / "answer").read_text()} if sealed else {})

    async def query(
        self, query: str, form: str, patience: float, limit: int | None
    ) -> AsyncIterator[bytes]:
        async with self._copy() as folder:
            await self._work(folder, {"query": query, "form": form, "limit": limit}, patience)
            return _chunks(folder / "answer")

    async def backup(self) -> AsyncIterator[bytes]:
        async with self._copy() as folder:
            await asyncio.to_thread(backups.pack, folder, folder / "answer", self._home.path)
            return _chunks(folder / "answer")


def _chunks(path: Path) -> AsyncIterator[bytes]:
    file = path.open("rb")  # it stays readable once its folder has gone

    async def read() -> AsyncIterator[bytes]:
        with file:
            while chunk := file.read(1 << 20):
                yield chunk

    return read()
