"""Gathers the files and folders that `--file` names."""

import base64
import re
import unicodedata
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from ..actors.mission import MAX_FILES
from ..actors.parsing import misnamed
from ..events.errors import InputError, MalformedError, TooLargeError

MAX_BYTES = 45 << 20  # as base64, this fits in a request
_HIDDEN_BY_WINDOWS = ["Thumbs.db", "desktop.ini", "~$*", "*:Zone.Identifier"]
_NEVER = GitIgnoreSpec.from_lines([".*", "__pycache__/", "node_modules/", *_HIDDEN_BY_WINDOWS])


def _printable(name: str) -> str:
    """Writes bytes that are not UTF-8, as a ZIP from Windows leaves, so that names stay apart."""
    return re.sub(r"[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:X}", name)


def _comparable(text: str) -> str:
    return unicodedata.normalize("NFC", _printable(text))


def _ignored(path: Path) -> GitIgnoreSpec:
    text = path.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:  # no rule would match, and what it keeps private would be sent
        raise MalformedError(f"{path} holds UTF-16, which git cannot read. Save it as UTF-8.")
    lines: list[str] = []
    for line in _comparable(text).splitlines():
        with suppress(ValueError, re.error):  # git too passes over a rule such as `build\`
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines)


def walk(folder: Path, rules: Sequence[tuple[Path, GitIgnoreSpec]] = ()) -> Iterator[Path]:
    """Leaves out hidden files, where keys live, and links, environments and what git ignores."""
    if (ignore := folder / ".gitignore").is_file():
        rules = [*rules, (folder, _ignored(ignore))]
    for path in sorted(folder.iterdir()):
        end = "/" if path.is_dir() else ""
        verdicts = (
            spec.check_file(_comparable(f"{path.relative_to(base)}{end}")).include
            for base, spec in rules[::-1]
        )
        ignored = next((verdict for verdict in verdicts if verdict is not None), False)
        if ignored or _NEVER.match_file(_printable(path.name) + end) or path.is_symlink():
            continue
        if path.is_file():
            yield path
        elif end and not (path / "pyvenv.cfg").exists():
            yield from walk(path, rules)


def _named(path: Path) -> Iterator[tuple[str, Path]]:
    if path.is_dir():
        yield from ((file.relative_to(path).as_posix(), file) for file in walk(path))
    else:
        yield path.name, path


def misencoded(files: list[dict[str, str]]) -> list[str]:
    """The names of those that look like text, but are not UTF-8."""
    names: list[str] = []
    for file in files:
        data = base64.b64decode(file["base64"])
        try:
            data.decode()
        except UnicodeDecodeError:
            if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" not in data:
                names.append(file["name"])
    return names


def gather(paths: list[Path]) -> list[dict[str, str]]:
    files: list[dict[str, str]] = []
    room = MAX_BYTES
    try:
        for path in paths:
            # Beside other paths, a folder keeps its name, so that names do not collide.
            prefix = f"{path.resolve().name}/" if len(paths) > 1 and path.is_dir() else ""
            for name, file in _named(path):
                with file.open("rb") as opened:
                    data = opened.read(room + 1)
                if (room := room - len(data)) < 0 or len(files) == MAX_FILES:
                    raise TooLargeError(f"At {file}, the files pass 45 MiB or {MAX_FILES:,} files.")
                name = _printable(prefix + name)
                files.append({"name": name, "base64": base64.b64encode(data).decode()})
    except OSError as error:
        hint = misnamed(Path(error.filename)) if isinstance(error, FileNotFoundError) else ""
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. {hint}".strip()
        ) from None
    return files
