"""The append-only log: group commit, idempotent appends and the index of missions."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import duckdb
from cachetools import LRUCache
from filelock import FileLock, Timeout
from msgspec.structs import astuple, replace

from .acknowledged import Acknowledged, AcknowledgedFile
from .audit import seals
from .blobs import Blob
from .errors import ConflictError, FatalError, InputError, LogError, NotFoundError, OverloadedError
from .heads import Head
from .log_clock import LogClock
from .model import ENDINGS
from .private import once, sync_path
from .requests import Adopt, Append, Find, Summary
from .rows import FORMAT, Draft, Row, chain
from .state_check import check_state_directory
from .state_files import (
    LOG,
    MASKING_KEY,
    SIGNING_KEY,
    complete_restore,
    compute_fingerprint,
    require_key,
)
from .store import StateFiles, Store, read_state_files, sql
from .vault import Vault

MAX_LIVE_MISSIONS = 20_000
STORAGE_ERRORS = (duckdb.Error, sqlite3.Error, OSError)

_INDEX_EVERY = 20_000  # events; also the most that a restart reads beyond the live missions
_FEED = 20_000  # rows that wait in memory for a follower; one that lags more reads the disk
_SIGNED = {*ENDINGS, "MissionErased", "MissionImported"}
_ALL = 2**31 - 1


def lock_log(directory: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(directory / "log.lock", thread_local=False).acquire(timeout=30)
    except Timeout:
        raise LogError(f"Another process has the log in {directory} open.") from None


def check_before_start(directory: Path) -> None:
    """The check that opening the log makes, for a server to fail before it starts any actor."""
    try:
        with lock_log(directory):
            complete_restore(directory)
            check_state_directory(directory)
    except STORAGE_ERRORS as error:
        raise LogError(f"The log in {directory} cannot be opened: {error}") from None


class Log:
    """After a storage error the memory is ahead of the disk: close the log and open it again."""

    def __init__(
        self, folder: Path, prepare: Callable[[Path], None] = check_state_directory
    ) -> None:
        """`prepare` runs under the lock. The files that it lets be missing are created."""
        self.folder = folder
        self.live: dict[str, Head] = {}
        self._changed: dict[str, Head] = {}  # since the index was last written
        self._loaded: LRUCache[str, Head] = LRUCache(64)  # traffic may go on after the end
        self._rows: list[Row] = []
        self._feed: list[Row] | None = None  # the latest rows, while a follower keeps up
        self._blobs: dict[str, Blob] = {}
        self._secrets: list[tuple[str, str, bytes]] = []
        self._recent: LRUCache[str, Blob] = LRUCache(128 << 20, lambda blob: len(blob.data))
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_log(folder))
                complete_restore(folder)
                prepare(folder)
                once(folder / MASKING_KEY, secrets.token_hex(32))
                self.store = Store(folder / LOG)
                stack.callback(self.store.close)
                self.vault = Vault(folder, may_create=True)
                stack.callback(self.vault.close)
                self._position = self.store.indexed
                for row in self.store.unsettled():
                    self._apply(self._changed.get(row.mission), row)
                live_times = (head.last.time for head in self.live.values())
                self.clock = LogClock(folder, max(live_times, default=None))
                self._signer, self._opened = self._first_signer(), self._position
                self._acknowledged = self._record_state_files()
                stack.callback(self._acknowledged.close)
            except STORAGE_ERRORS as error:
                raise LogError(f"The log in {folder} cannot be opened: {error}") from None
            self.close = stack.pop_all().close

    def _first_signer(self) -> seals.Signer:
        """Only a new key signs what it finds, as in format 1. An old one would vouch for it."""
        if not (key := self.folder / SIGNING_KEY).exists():
            once(draft := key.with_suffix(".new"), secrets.token_hex(32))
            signer = seals.Signer(draft)
            self.store.keep_seals(signer.seal(self.store.db.execute(sql("chain_heads")).fetchall()))
            draft.replace(key)
            sync_path(self.folder)
        return seals.Signer(key)

    def _record_state_files(self) -> AcknowledgedFile:
        """The log records the fingerprints last, since from then on it requires every file."""
        recorded = read_state_files(self.store.db)
        if self.vault.get_log_id() != recorded.log_id:
            self.vault.set_log_id(recorded.log_id)
        masking, signing = (
            compute_fingerprint(require_key(self.folder / name))
            for name in (MASKING_KEY, SIGNING_KEY)
        )
        rows = self.store.between(self._position, self._position)
        position, event_hash = (rows[0].position, rows[0].hash) if rows else (0, "0" * 64)
        current = StateFiles(recorded.log_id, masking, signing, self.vault.version)
        with ExitStack() as stack:
            file = AcknowledgedFile(
                self.folder, Acknowledged(position, event_hash, self.vault.version, masking)
            )
            stack.callback(file.close)
            if current != recorded:
                self.store.write_state_files(current)
            stack.pop_all()
        return file

    def _sign(self, heads: Iterable[Head]) -> bytes:
        return self._signer.seal((head.id, head.last.seq, head.last.hash) for head in heads)

    def finish(self) -> None:
        """Before an orderly stop. Missions that have ended were signed then."""
        moved = (head for head in self.live.values() if head.last.position > self._opened)
        self.store.keep_seals(self._sign(moved))
        self.index()

    def _apply(self, head: Head | None, row: Row) -> Head:
        if head is None:
            head = Head(row)
        else:
            head.apply(row)
        self._position = max(self._position, row.position)
        self._changed[head.id] = head
        if head.live:
            self.live[head.id] = head
        else:
            self.live.pop(head.id, None)
        return head

    def held(self, mission: str) -> Head | None:
        """The mission's head if it is in memory, as it is for all that are live or just changed."""
        return self.live.get(mission) or self._changed.get(mission) or self._loaded.get(mission)

    def _load(self, mission: str) -> Head | None:
        if (summary := self.store.summary(mission)) is None:
            return None
        first, *rest = self.store.rows(summary, 0, _ALL)
        head = self._loaded[mission] = Head(first)
        for row in rest:
            head.apply(row)
        return head

    def stage(self, request: Append, resent: bool) -> tuple[int, int]:
        """Add an append to the next commit, unless it was committed before."""
        mission, drafts = request.mission, request.drafts
        registers = drafts[0].type == "MissionRegistered"
        head, now = self.held(mission), self.clock.get_time()
        # A random id that is sent for the first time cannot be on disk, which saves the look-up.
        if head is None and (resent or drafts[0].key or not registers):
            head = self._load(mission)
        if head is not None:
            if receipt := head.receipt(drafts[-1]):
                if drafts[-1].type == "CallStarted":  # the receipt would let the call be made
                    head.check_lease(request.lease)
                return receipt
            head.admit(drafts, request.lease, now)
            if request.after:
                cause = max(drafts[0].cause, *(head.outputs[path].seq for path in request.after))
                drafts = [replace(drafts[0], cause=cause), *drafts[1:]]
        elif not registers:
            raise NotFoundError("Mission not found")
        if drafts[-1].type == "MissionStarted" and len(self.live) >= MAX_LIVE_MISSIONS:
            raise OverloadedError(f"{MAX_LIVE_MISSIONS:,} missions are in flight. Try again soon.")
        receipt = self._extend(head, mission, drafts, now)
        # The first stays, so that no blob comes to rest on itself.
        for name, blob in request.blobs.items():
            self._blobs.setdefault(name, blob)
        self._secrets += [(mission, *secret) for secret in request.secrets.items()]
        return receipt

    def _extend(
        self, head: Head | None, mission: str, drafts: list[Draft], now: int
    ) -> tuple[int, int]:
        seq, previous = 0, ""
        if head is not None:
            seq, previous, now = head.last.seq, head.last.hash, max(now, head.last.time)
        for draft in drafts:
            seq += 1
            previous = chain(previous, mission, seq, now, draft)
            row = Row(self._position + 1, mission, seq, now, FORMAT, previous, *astuple(draft))
            self._rows.append(row)
            head = self._apply(head, row)
        return seq, now

    def commit(self) -> list[Row]:
        """Put all that is staged on disk, and return its rows."""
        rows, blobs, new_secrets = self._rows, self._blobs, self._secrets
        self._rows, self._blobs, self._secrets = [], {}, []
        if new_secrets:
            self.vault.keep(new_secrets)
        if rows:
            ended = (self._changed[row.mission] for row in rows if row.type in _SIGNED)
            self.store.write(rows, blobs, self._sign(ended))
            self._acknowledged.write(rows[-1].position, rows[-1].hash, self.vault.version)
            self._recent.update(blobs)
            if self._feed is not None:
                self._feed += rows
                if len(self._feed) > _FEED:
                    self._feed = None
        return rows

    def extent(self) -> tuple[int, int]:
        """The last committed position when the log was opened, and now."""
        return self._opened, self._position - len(self._rows)

    def follow(self, after: int, limit: int) -> list[Row]:
        """The rows of all missions after a position. Those up to it need be kept no longer."""
        feed = self._feed = self._feed or []
        before_feed = self.extent()[1] - len(feed)
        if after < before_feed:
            return self.store.between(after + 1, min(after + limit, before_feed))
        del feed[: after - before_feed]
        return feed[:limit]

    def index(self, only_if_due: bool = False) -> None:
        """Bring the index up to date. It may lag, since opening the log makes up the rest."""
        self.store.file_tail(only_if_due)
        if self._changed and (
            not only_if_due or self._position - self.store.indexed > _INDEX_EVERY
        ):
            summaries = [head.summary() for head in self._changed.values()]
            self.store.index(summaries, self._position, self.vault.version)
            self._changed.clear()

    def read(self, mission: str, after: int = 0, limit: int = _ALL) -> list[Row]:
        head = self.held(mission)
        if head and (rows := head.rows(after, limit)) is not None:
            return rows
        return self.store.rows(self.summary(mission), after, limit)

    def head(self, mission: str) -> Head:
        if (head := self.held(mission) or self._load(mission)) is None:
            raise NotFoundError("Mission not found")
        return head

    def summary(self, mission: str) -> Summary:
        head = self.held(mission)
        if (summary := head.summary() if head else self.store.summary(mission)) is None:
            raise NotFoundError("Mission not found")
        return summary

    def fetch(self, hashes: list[str]) -> dict[str, Blob]:
        found = {blob: self._recent[blob] for blob in hashes if blob in self._recent}
        if missing := [blob for blob in hashes if blob not in found]:
            found |= self.store.blobs(missing)
        return found

    def reveal_secrets(self, mission: str, handles: list[str]) -> dict[str, bytes]:
        """A running mission would send the handle of a lost secret as data, so that is an error."""
        revealed = self.vault.reveal(mission, handles)
        if mission in self.live:
            for handle in filter(self.vault.is_lost, set(handles) - revealed.keys()):
                raise FatalError(
                    f"The value of {handle} was lost with secrets.sqlite. Start a new mission"
                    " that supplies the secret again."
                )
        return revealed

    def find(self, query: Find) -> tuple[int, list[tuple[Summary, Row]]]:
        self.index()
        return self.store.find(query)

    def adopt(self, request: Adopt) -> bool:
        rows, head = request.rows, Head(request.rows[0])
        for row in rows[1:]:
            head.apply(row)
        if head.live or not head.ending:
            raise InputError("The bundle's mission had not ended. It can be verified and replayed.")
        if self.held(head.id) or self.store.summary(head.id):
            if self.head(head.id).last.type == "MissionErased":
                raise ConflictError(f"Mission {head.id} was erased here, and stays so.")
            if [row.hash for row in self.read(head.id, len(rows) - 1, 1)] != [rows[-1].hash]:
                raise ConflictError(f"The log has a mission {head.id}, with other events.")
            return False
        held = None
        for row in rows:
            self._rows.append(placed := replace(row, position=self._position + 1))
            held = self._apply(held, placed)
        assert held
        self._blobs |= request.blobs
        self._extend(held, head.id, [request.note], self.clock.get_time())
        self.commit()
        return True
