"""The state folder: its credentials, its lock, and the address of its server."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ..events.acknowledged import Acknowledged, read_acknowledged
from ..events.errors import InputError
from ..events.private import once
from ..events.state_files import (
    ACKNOWLEDGED,
    LOG,
    MASKING_KEY,
    SIGNING_KEY,
    Loss,
    build_loss_error,
    complete_restore,
    compute_fingerprint,
    require_key,
)


@dataclass(frozen=True)
class Home:
    path: Path

    def create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.path.chmod(0o700)
        except OSError as error:
            raise InputError(f"Cannot use {self.path} for state: {error.strerror}.") from None
        once(self.path / ".gitignore", "*")

    def token(self) -> str:
        return os.environ.get("MISSIONLOG_TOKEN") or once(
            self.path / "token", secrets.token_urlsafe(32)
        )

    def masking_key(self) -> bytes:
        """Never another key than the log's: with new call keys, every write would be repeated."""
        complete_restore(self.path)
        names = MASKING_KEY, LOG, ACKNOWLEDGED, SIGNING_KEY
        if not any((self.path / name).exists() for name in names):
            once(self.path / MASKING_KEY, secrets.token_hex(32))
        key, record = require_key(self.path / MASKING_KEY), read_acknowledged(self.path)
        fingerprint = compute_fingerprint(key)
        if isinstance(record, Acknowledged) and record.masking_key_fingerprint != fingerprint:
            loss = Loss(MASKING_KEY, f"does not match its fingerprint in {ACKNOWLEDGED}")
            raise build_loss_error(self.path, [loss])
        return key

    @property
    def bundle(self) -> Path:
        """The certificates that recorded programs trust: the user's, and the recorder's."""
        return self.path / "ca" / "bundle.pem"

    @property
    def link_key(self) -> Path:
        """With which actors on other nodes reach the scribe. Each run makes a new one."""
        return self.path / "cluster.pem"

    def output(self, name: str) -> Path:
        """Where what a process prints is kept."""
        (self.path / "logs").mkdir(exist_ok=True)
        return self.path / "logs" / f"{name}.log"

    def socket(self) -> Path:
        """The scribe's, in a folder that is new for each run and is its owner's alone."""
        return Path((self.path / "run").read_text("utf-8"), "scribe.sock")

    def lock(self) -> FileLock:
        """Held by the one server of this folder. The system frees it however that process ends."""
        return FileLock(self.path / "server.lock")

    def owned(self) -> bool:
        if not self.path.is_dir():
            return False
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def publish(self, url: str | None) -> None:
        if url is None:
            (self.path / "url").unlink(missing_ok=True)
        else:
            once(self.path / "url", url)

    def url(self) -> str | None:
        """Where this folder's server listens, if it runs and is ready."""
        with suppress(FileNotFoundError):
            url = (self.path / "url").read_text("utf-8").strip()
            return url if self.owned() else None
