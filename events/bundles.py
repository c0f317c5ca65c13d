"""A recording as one ZIP file. What is read is checked whole, and no entry is written to disk."""

import re
import zlib
from io import BytesIO
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec
from msgspec.structs import replace
from pydantic import ValidationError

from .audit.chains import Flaw, flaw_in
from .audit.seals import heads_in, key_of
from .blobs import Blob
from .errors import InputError, LogError, TooLargeError
from .folds import Mission
from .heads import Head
from .recording import Recording
from .rows import FORMAT, Row

LIMIT = 1 << 30  # packed, and unpacked
_ENTRY = re.compile(r"manifest\.json|events\.jsonl|content/[0-9a-f]{64}")
_INSIDE = re.compile(r"(?!/)(?!(.*/)?\.\.(/|$))[^\\\0]+", re.S)


class _Manifest(msgspec.Struct):
    format: int
    events: int = 0
    head: str = ""  # the last event's hash
    bases: dict[str, str] = {}
    seal: str = ""


class _TamperedError(InputError):
    def __init__(self, flaw: Flaw) -> None:
        super().__init__(f"The bundle is refused. {flaw}")
        self.flaw = flaw


def write(recording: Recording) -> bytes:
    if flaw := flaw_in(recording.rows, recording.contents.check):  # a signature would vouch for it
        raise LogError(f"The log is not intact. {flaw}")
    rows, file = recording.rows, BytesIO()
    bases = {name: blob.base for name, blob in recording.blobs.items() if blob.base}
    manifest = _Manifest(FORMAT, len(rows), rows[-1].hash, bases, recording.seal)
    lines = msgspec.json.Encoder().encode_lines(replace(row, position=0) for row in rows)
    if len(lines) + sum(len(blob.data) + 300 for blob in recording.blobs.values()) > LIMIT:
        raise TooLargeError("The mission is over the limit of 1 GiB for a bundle.")
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", msgspec.json.encode(manifest))
        archive.writestr("events.jsonl", lines)
        for name, blob in recording.blobs.items():
            archive.writestr(f"content/{name}", blob.data, ZIP_STORED)
    return file.getvalue()


def _unpacked(data: bytes) -> tuple[_Manifest, Recording]:
    with ZipFile(BytesIO(data)) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename != "content/"]
        if len(data) > LIMIT or sum(entry.file_size for entry in entries) > LIMIT:
            raise TooLargeError("The bundle is over the limit of 1 GiB.")

        def read(name: str) -> bytes:  # no more than it declares
            with archive.open(name) as entry:
                return entry.read(archive.getinfo(name).file_size)

        stated = msgspec.json.decode(read("manifest.json"))
        if stated["format"] > FORMAT:
            raise InputError(
                f"The bundle has format {stated['format']}, from a newer Missionlog."
                " Upgrade this one."
            )
        for entry in entries:
            if not _ENTRY.fullmatch(entry.filename):
                raise InputError(
                    f"The bundle is refused: {entry.filename[:100]!r} has no place in it."
                )
        manifest = msgspec.convert(stated, _Manifest)
        names = [e.filename[8:] for e in entries if e.filename.startswith("content/")]
        blobs = {name: Blob(read(f"content/{name}"), manifest.bases.get(name)) for name in names}
        rows = msgspec.json.Decoder(Row).decode_lines(read("events.jsonl"))
    return manifest, Recording(rows, blobs, seal=manifest.seal)


def _flaw(manifest: _Manifest, recording: Recording) -> Flaw | None:
    rows, mission, contents = recording.rows, recording.mission, recording.contents
    if flaw := flaw_in(rows, contents.check):
        return flaw
    for name in recording.blobs:
        try:
            contents.read(name)
        except LogError as error:
            return Flaw(mission, 1, str(error))
    head = [mission, len(rows), rows[-1].hash]
    if head[1:] != [manifest.events, manifest.head]:
        return Flaw(mission, min(len(rows), manifest.events) + 1, "it is missing or was added")
    if heads_in(recording.seal) != [head]:
        return Flaw(mission, len(rows), "the bundle's signature does not hold for it")
    return None


def _make_sense(recording: Recording) -> None:
    """A chain that anyone can compute may hold anything."""
    rows, events = recording.rows, recording.events()
    head, mission = Head(rows[0]), Mission(events)
    for row in rows[1:]:
        head.apply(row)
    if not re.fullmatch("[0-9a-f]{24}", head.id) or max(row.time for row in rows) >= 2**58:
        raise ValueError("its id or its times are out of range")
    if not all(0 <= number < 2**31 for row in rows for number in (row.ordinal, row.cause)):
        raise ValueError("it has a number that is out of range")
    names = [f"{step}/{name}" for step, name in mission.files] + [name for _, name in mission.files]
    if files := mission.registered.files:
        listed = msgspec.json.decode(files.inline or recording.contents.read(files.blob or ""))
        names += [file["name"] for file in listed]
    for name in names:
        if not _INSIDE.fullmatch(name):
            raise InputError(f"The bundle is refused: the path {name[:100]!r} points outside.")


def read(data: bytes) -> Recording:
    try:
        manifest, recording = _unpacked(data)
        if flaw := _flaw(manifest, recording):
            raise _TamperedError(flaw)
        _make_sense(recording)
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
        raise InputError(f"That is no bundle, or it is cut short or damaged: {error}.") from None
    except (
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        cause = "an event is malformed" if isinstance(error, ValidationError) else repr(error)[:200]
        raise InputError(f"That is no bundle, or it is damaged: {cause}.") from None
    return recording


def verify(data: bytes, key: str | None) -> dict[str, Any]:
    """With a key, it must be the one that signed."""
    try:
        recording = read(data)
    except _TamperedError as error:
        flaw, events, signer = error.flaw, 0, None
    else:
        flaw, events, signer = None, len(recording.rows), key_of(recording.seal)
        if key and key != signer:
            flaw = Flaw(recording.mission, events, "another key has signed it")
    counts = {"missions": 1, "events": events, "key": signer}
    return {"intact": not flaw, "flaw": flaw and flaw._asdict(), **counts}
