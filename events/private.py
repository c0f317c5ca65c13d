"""The small private files of the state folder."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def sync_path(path: Path) -> None:
    """Flush a file, or the entries of a directory, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """Atomically and durably. The caller must be the only writer of `path`."""
    (draft := path.with_name(f"{path.name}.new")).write_bytes(data)
    sync_path(draft)
    draft.replace(path)
    sync_path(path.parent)


def once(path: Path, text: str) -> str:
    """The file's text. It is made whole or not at all, and the first process to try wins."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            print(text, file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
        sync_path(path.parent)
    return path.read_text("utf-8").strip()
