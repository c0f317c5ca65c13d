"""One party's access to one mission. It masks, compresses and seals, which spares the scribe."""

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import sha256
from typing import Any, cast

from . import blobs
from .blobs import Blob, Earlier, Series
from .errors import LogError, MalformedError, TooLargeError
from .exact_json import dump_exactly, load_tagged
from .masking import Masker, handles_in
from .model import Event, MissionCompleted, MissionRegistered, MissionStarted
from .requests import Append, Fetch, Look, Outline, Read, Request, Reveal, RevealSince, Say
from .rows import Row, seal
from .values import Body, File, Value

MAX_VALUE = 100 << 20
_INLINE = 2048
_series = Series()

type Submit = Callable[[Request], asyncio.Future[Any]]


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise MalformedError(
            f"The text holds {text[error.start]!r}, which is not Unicode."
        ) from None


class Writer:
    def __init__(self, mission: str, submit: Submit, masker: Masker) -> None:
        self.mission = mission
        self.masker = masker.fresh()
        self.lease: tuple[str, int] | None = None
        self.latest: asyncio.Future[tuple[int, int]] | None = None  # appends commit in order
        self.submit = submit
        self._secrets_version = -1  # of the secret store, at the last `learn_secrets`
        self._blobs: dict[str, Blob] = {}
        self._bases: list[tuple[str, Earlier]] = []  # later bodies may rest on them once committed

    def _keep(self, data: bytes, series: str = "", level: int = 1) -> str:
        if len(data) > MAX_VALUE:
            raise TooLargeError(f"A value of {len(data):,} bytes is over the limit of 100 MiB.")
        blob = sha256(data).hexdigest()
        base = _series.closest((self.mission, series), data) if series else None
        if not base or base.hash != blob:
            self._blobs[blob] = blobs.compress(data, base, level)
            if series:
                self._bases.append((series, Earlier(blob, data, base.depth + 1 if base else 0)))
        return blob

    def _value(self, kind: Any, data: bytes) -> Value:
        if len(data) <= _INLINE:
            return Value(format=kind, inline=data.decode())
        return Value(format=kind, blob=self._keep(data))

    def pack(self, value: object) -> Value:
        """Text or JSON as an event holds it. Its content is stored with the next append."""
        if isinstance(value, str) and not isinstance(value, Enum):
            return self._value("text", self.masker.mask(_utf8(value), escape=True))
        return self.pack_json(self.dump_value(value), escape=True)

    def dump_value(self, value: object) -> str:
        """Return JSON text with true values. Raises `ValueError` for what JSON would change."""
        return dump_exactly(value, self.masker.learn_declared, allow_tags=False)[0]

    def pack_result(self, result: object) -> tuple[Value, Any]:
        """Return a call's result as it is stored, and as a resumed step would get it."""
        if type(result) is str:
            return self.pack(result), result
        text, tagged = dump_exactly(result, self.masker.learn_declared, allow_tags=True)
        if tagged:
            value = self.pack_json(text, escape=True).model_copy(update={"tagged": True})
            return value, load_tagged(text)
        result = json.loads(text)
        return self.pack(result) if type(result) is str else self.pack_json(text, True), result

    def pack_json(self, text: str, escape: bool = False) -> Value:
        """Without `escape`, the handles in `text` keep standing for their secrets."""
        return self._value("json", self.masker.mask_json(_utf8(text), escape=escape))

    def pack_masked_json(self, text: str) -> Value:
        """Store JSON that is made of stored values, which must not be masked a second time."""
        return self._value("json", _utf8(text))

    def pack_file(self, name: str, data: bytes) -> File:
        blob = self._keep(self.masker.mask(data, escape=True))
        return File(name=self.masker.mask_text(name, escape=True), blob=blob, size=len(data))

    def pack_body(self, masked: bytes, size: int, cut: bool = False, series: str = "") -> Body:
        """Bodies of one series may repeat each other, as a conversation's requests do."""
        if len(masked) <= _INLINE:
            with suppress(UnicodeDecodeError):
                return Body(inline=masked.decode(), size=size, cut=cut)
        return Body(blob=self._keep(masked, series, 3), size=size, cut=cut)

    def _remember(self, bases: list[tuple[str, Earlier]], receipt: asyncio.Future[Any]) -> None:
        for series, body in () if receipt.cancelled() or receipt.exception() else bases:
            _series.add((self.mission, series), body)

    def append(
        self, *events: Event, urgent: bool = True, after: tuple[str, ...] = ()
    ) -> asyncio.Future[tuple[int, int]]:
        """Send events now. The future gives the last one's seq and time, once it is on disk."""
        drafts = [seal(event) for event in events]
        content, self._blobs = self._blobs, {}
        secrets, self.masker.found = self.masker.found, {}
        self.latest = self.submit(
            Append(self.mission, drafts, content, secrets, self.lease, urgent, after)
        )
        if self._bases:
            self.latest.add_done_callback(partial(self._remember, self._bases))
            self._bases = []
        return self.latest

    def say(self, path: str, reply: str, text: str) -> None:
        self.submit(Say(self.mission, path, reply, text))

    async def outline(self) -> Outline:
        return await self.submit(Look(self.mission))

    async def rows(self) -> list[Row]:
        """All rows of the mission."""
        request = Read(self.mission)
        rows = page = await self.submit(request)
        while len(page) == request.limit:
            page = await self.submit(Read(self.mission, after=rows[-1].seq))
            rows = rows + page
        return rows

    async def fetch(self, hashes: list[str]) -> list[bytes]:
        """Stored content, with its secrets still masked."""
        found: dict[str, Blob] = {}
        wanted = set(hashes)
        while wanted:
            page: dict[str, Blob] = await self.submit(Fetch(list(wanted)))
            if missing := wanted - page.keys():
                raise LogError(f"The log lacks content {min(missing)} of mission {self.mission}.")
            found |= page
            wanted = {blob.base for blob in page.values() if blob.base and blob.base not in found}
        return list(blobs.expand(hashes, found))

    async def bodies(self, bodies: Sequence[Body]) -> list[bytes]:
        stored = iter(await self.fetch([body.blob for body in bodies if body.blob]))
        return [next(stored) if body.blob else (body.inline or "").encode() for body in bodies]

    async def learn_secrets(self) -> None:
        """Come to know every secret that the mission has met."""
        request = RevealSince(self.mission, self._secrets_version)
        version, secrets = await self.submit(request)
        self.masker.learn(secrets)
        self._secrets_version = version

    async def shown(self, values: Sequence[Value]) -> list[str]:
        """Values as people and models may see them: as text, with handles for secrets."""
        stored = iter(await self.fetch([value.blob for value in values if value.blob]))
        return [next(stored).decode() if value.blob else value.inline or "" for value in values]

    async def reveal(self, data: bytes, in_json: bool = False) -> bytes:
        if not (handles := handles_in(data)):
            return data
        handles += [self.masker.get_declaration_handle(handle) for handle in handles]
        return self.masker.unmask(data, await self.submit(Reveal(self.mission, handles)), in_json)

    async def read_secrets(self, handles: Iterable[str]) -> dict[str, bytes]:
        """Return the secrets of this mission that have these handles."""
        if not (handles := list(handles)):
            return {}
        pending = {one: self.masker.found[one] for one in handles if one in self.masker.found}
        stored: dict[str, bytes] = await self.submit(Reveal(self.mission, handles))
        return {one: stored[one] for one in handles if one in stored} | pending

    async def reveal_for_caller(self, text: str, in_json: bool = False) -> str:
        """Restore all but configured secrets and known credential formats."""
        if "[secret:" not in text:
            return text
        secrets = await self.read_secrets(handles_in(data := text.encode()))
        return self.masker.unmask_for_caller(data, secrets, in_json).decode()

    async def read_for_caller(self, values: Sequence[Value]) -> list[str]:
        pairs = zip(values, await self.shown(values), strict=True)
        return [await self.reveal_for_caller(text, value.format == "json") for value, text in pairs]

    async def texts(self, values: Sequence[Value]) -> list[str]:
        """Values as text, with their true secrets."""
        return [
            (await self.reveal(text.encode(), value.format == "json")).decode()
            if "[secret:" in text
            else text
            for value, text in zip(values, await self.shown(values), strict=True)
        ]

    async def unpack(self, *values: Value) -> list[Any]:
        """Values as an agent's code gets them."""
        texts = [value.inline for value in values]
        if any(text is None or "[secret:" in text for text in texts):
            texts = await self.texts(values)
        pairs = zip(values, cast(list[str], texts), strict=True)
        return [_parse_value(value, text) for value, text in pairs]


def _parse_value(value: Value, text: str) -> Any:
    if value.format == "text":
        return text
    return load_tagged(text) if value.tagged else json.loads(text)


def note(writer: Writer, title: str, key: str = "") -> asyncio.Future[Any]:
    """Commit a mission with no steps, to hold other events. A `key` marks an id that may exist."""
    workflow = writer.pack({"workflow": [{"from": "start", "to": "end"}]})
    registered = MissionRegistered(
        key=key, title=title[:100], text=writer.pack(title), workflow=workflow
    )
    return writer.append(registered, MissionStarted(cause=1), MissionCompleted(cause=2))
