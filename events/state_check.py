"""Finds what a state directory has lost. It changes no file, so the original can be put back."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from .acknowledged import Acknowledged, read_acknowledged
from .audit.seals import Signer
from .errors import LogError
from .masking import Masker
from .state_files import (
    ACCEPTING_LOSS,
    ACKNOWLEDGED,
    LOG,
    MASKING_KEY,
    SECRETS,
    SIGNING_KEY,
    WAL,
    Loss,
    build_loss_error,
    compute_fingerprint,
    read_key,
)
from .store import StateFiles, connect, read_format, read_state_files, sql
from .vault import DAMAGED_VAULT, Vault, check_vault

FOREIGN = "does not belong to this log"
_CUT = f"{WAL} was cut or deleted, or the log was replaced by another copy"


def check_state_directory(directory: Path, reported_directory: Path | None = None) -> None:
    """Raise `LogError` on any loss. For a snapshot, `reported_directory` is the original."""
    if losses := find_losses(directory):
        raise build_loss_error(reported_directory or directory, losses)


def find_losses(directory: Path) -> list[Loss]:
    losses: list[Loss] = []
    if (directory / ACCEPTING_LOSS).exists():
        losses.append(Loss(ACCEPTING_LOSS, "exists, since `accept-loss` was interrupted"))
    if not (directory / LOG).exists():
        return [*losses, *_check_new_directory(directory, "is missing")]
    try:
        with connect(directory / LOG, read_only=True) as db:
            if not (log_format := read_format(db, directory / LOG)):
                return [*losses, *_check_new_directory(directory, f"is empty: {_CUT}")]
            return [*losses, *_Inspection(directory, db, log_format).find_losses()]
    except duckdb.Error as error:
        raise LogError(
            f"{directory / LOG} cannot be opened: {error}\nIf it or {WAL} is damaged, restore a"
            " backup into a new state directory with `missionlog restore FILE`. To go on without"
            " the damaged file, move it away and run `missionlog accept-loss`."
        ) from None


def _find_damaged_files(directory: Path) -> list[Loss]:
    """For a first start, which may have crashed before it created every file."""
    paths = directory / MASKING_KEY, directory / SIGNING_KEY
    keys = (read_key(path) for path in paths if path.exists())
    losses = [key for key in keys if isinstance(key, Loss)]
    return losses + [DAMAGED_VAULT] * (check_vault(directory) == DAMAGED_VAULT)


def _check_new_directory(directory: Path, problem: str) -> list[Loss]:
    """The masking key and the secret store may precede the log. The other files never do."""
    was_used = any((directory / name).exists() for name in (SIGNING_KEY, ACKNOWLEDGED))
    was_used |= (directory / WAL).exists() and not (directory / LOG).exists()
    if not was_used and not check_vault(directory):
        with closing(Vault(directory)) as vault:
            was_used = vault.has_mission_secrets()
    return [Loss(LOG, problem)] * was_used + _find_damaged_files(directory)


class _Inspection:
    """Before format 4 a log has no fingerprints, so its events show which files are its own."""

    def __init__(self, directory: Path, db: duckdb.DuckDBPyConnection, log_format: int) -> None:
        self._directory, self._db, self._format = directory, db, log_format
        db.execute(sql("inspected_events"))
        recorded = read_state_files(db) if log_format >= 4 else None
        self._recorded: StateFiles | None = None
        if recorded and recorded.masking_key_fingerprint:
            self._recorded = recorded
        self._acknowledged = read_acknowledged(directory)

    def _query(self, query: str, *parameters: object) -> list[Any]:
        return self._db.execute(query, parameters).fetchall()

    def find_losses(self) -> Iterator[Loss]:
        if not self._recorded and not self._query("SELECT position FROM all_events LIMIT 1"):
            return filter(None, [self._check_position(), *_find_damaged_files(self._directory)])
        key_losses = self._check_masking_key(), self._check_signing_key()
        return filter(None, [self._check_position(), *key_losses, self._check_secrets()])

    def _check_position(self) -> Loss | None:
        if isinstance(acknowledged := self._acknowledged, Loss):
            is_expected = self._recorded or (self._directory / ACKNOWLEDGED).exists()
            return acknowledged if is_expected else None
        position = acknowledged.position
        hashes = self._query("SELECT hash FROM all_events WHERE position = ?", position)
        if not position or (acknowledged.hash,) in hashes:
            return None
        if hashes:
            return Loss(LOG, f"has another event at position {position:,} than {ACKNOWLEDGED}")
        [(last,)] = self._query("SELECT coalesce(max(position), 0) FROM all_events")
        return Loss(LOG, f"ends at event {last:,}, but {position:,} were acknowledged: {_CUT}")

    def _check_masking_key(self) -> Loss | None:
        if isinstance(key := read_key(self._directory / MASKING_KEY), Loss):
            return key
        if self._recorded:
            is_own = compute_fingerprint(key) == self._recorded.masking_key_fingerprint
        else:
            calls, digest = self._query(sql("recent_call_keys")), Masker(key).digest
            is_own = not calls or any(digest(text.encode()) == stored for stored, text in calls)
        return None if is_own else Loss(MASKING_KEY, FOREIGN)

    def _list_signers(self) -> set[str]:
        if self._format == 1:
            return set()
        seals = "FROM seals UNION ALL SELECT unnest(string_split(rows, chr(10))[2:]) FROM tail"
        query = f"SELECT DISTINCT seal->>'key' FROM ({seals}) WHERE json_valid(seal)"
        return {signer for (signer,) in self._query(query)}

    def _check_signing_key(self) -> Loss | None:
        path = self._directory / SIGNING_KEY
        if isinstance(key := read_key(path), Loss):
            if self._recorded or path.exists():
                return key
            # Format 1 had no key. Its upgrade signs with a draft, which it then renames.
            was_signed = self._list_signers() and not path.with_suffix(".new").exists()
            has_later_events = self._query("SELECT 1 FROM all_events WHERE format > 1 LIMIT 1")
            return key if was_signed or has_later_events else None
        if self._recorded:
            is_own = compute_fingerprint(key) == self._recorded.signing_key_fingerprint
        else:
            is_own = not (signers := self._list_signers()) or Signer(path).public in signers
        return None if is_own else Loss(SIGNING_KEY, FOREIGN)

    def _check_secrets(self) -> Loss | None:
        if loss := check_vault(self._directory):
            return loss
        outdated = Loss(SECRETS, "lacks secrets that the log refers to")
        with closing(Vault(self._directory, may_create=True)) as vault:
            if not self._recorded:
                # One unknown handle may be a user's literal text, so all must be unknown.
                for (handles,) in self._query(sql("unfinished_handles")):
                    if all(vault.disclose(handle) is None for handle in set(handles)):
                        return outdated
                return None
            if vault.get_log_id() != self._recorded.log_id:
                return Loss(SECRETS, FOREIGN)
            expected_version = self._recorded.secrets_version
            if isinstance(self._acknowledged, Acknowledged):
                expected_version = max(expected_version, self._acknowledged.secrets_version)
            return outdated if vault.version < expected_version else None
