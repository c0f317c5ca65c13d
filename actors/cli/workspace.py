"""A step's private folders: filled before its CLI starts, and compared after it has ended."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...events.writer import MAX_VALUE
from ..mission import MAX_FILES, file_name

MISSION, INFO, RESULT, LOG = "mission.md", "agentInfo.md", "result.md", "run.log"
EARLIER = "earlier-steps"
MAX_BYTES = 256 << 20

# A CLI takes these from its folder as its own settings and instructions.
_SETTINGS = (".claude", ".gemini", ".mcp.json", ".env", "CLAUDE.md", ".git")
_RESERVED = {MISSION, INFO, RESULT, LOG, EARLIER, *_SETTINGS}
_CACHES = {".git", "node_modules", "__pycache__", ".venv", ".pytest_cache", ".ruff_cache"}


def aside(name: str) -> str:
    """Where a file goes, so that it is taken neither for the protocol's nor for settings."""
    if name.rpartition("/")[2] == "GEMINI.md":  # it is read in any folder
        name += ".txt"
    return f"attached/{name}" if name.partition("/")[0] in _RESERVED else name


class Changes(NamedTuple):
    files: dict[str, bytes]
    removed: list[str]
    notes: list[str]  # on what was left out
    lost: bool  # a limit was passed


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.path, self.home, self.temporary = root / "work", root / "home", root / "tmp"

    def fill(self, files: Mapping[str, bytes]) -> None:
        self.remove()
        folders = {self.path / name.rpartition("/")[0] for name in files}
        for folder in (self.home, self.temporary, *folders):
            folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (self.path / name).write_bytes(data)
            if data.startswith(b"#!"):  # modes are not stored
                (self.path / name).chmod(0o755)

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        for folder, inner, _ in os.walk(self.root):  # a program has made some read-only
            for path in (Path(folder, name) for name in inner):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(self.root, ignore_errors=True)

    def _names(self, given: Mapping[str, bytes]) -> Iterator[str]:
        handed = {part for name in given for part in name.split("/")[:-1]}
        for folder, inner, names in os.walk(self.path):
            inner[:] = sorted(name for name in inner if name not in _CACHES or name in handed)
            names += [name for name in inner if Path(folder, name).is_symlink()]
            start = f"{folder}/"[len(str(self.path)) + 1 :]
            yield from (start + name for name in sorted(names))

    def _read(self, name: str) -> bytes:
        """Raises `ValueError` or `OSError` with the reason for leaving it out."""
        file_name(name).encode()
        path = self.path / name
        if path.is_symlink():
            path = Path(os.path.realpath(path))
            if not path.is_relative_to(self.path):
                raise ValueError("it is a link out of the workspace")
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("it is no regular file")
        with path.open("rb") as file:
            return file.read() if path.stat().st_size <= MAX_VALUE else file.read(MAX_VALUE + 1)

    def changes(self, given: Mapping[str, bytes]) -> Changes:
        files, seen, notes = dict[str, bytes](), set[str](), list[str]()
        room, lost = MAX_BYTES, False
        if self.path.is_symlink():
            return Changes({}, [], ["The workspace was replaced by a link."], False)
        for name in sorted(self._names(given), key=lambda name: name != RESULT):
            seen.add(name)
            try:
                data = self._read(name)
            except (OSError, ValueError) as error:
                notes.append(f"{name!a} was not stored: {getattr(error, 'strerror', error)}.")
                continue
            if name == INFO or data == given.get(name):
                continue
            if len(data) > min(room, MAX_VALUE) or len(files) == MAX_FILES:
                notes.append(f"{name!a} was not stored: it is past a limit.")
                lost = True
            else:
                files[aside(name) if name == LOG else name], room = data, room - len(data)
        removed = [name for name in given if name not in seen and aside(name) == name]
        return Changes(files, removed, notes, lost)
