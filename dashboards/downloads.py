"""What the pages hand out as files. None is ever shown as a page."""

import asyncio
import tempfile
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from ..gateway import AsyncClient
from ..gateway.traffic.export import Har


def _named(name: str) -> Any:
    disposition = f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}"
    return {
        "headers": {"Content-Disposition": disposition},
        "media_type": "application/octet-stream",
    }


def _sent(file: IO[bytes], name: str) -> Response:
    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(1 << 20), b"")

    return StreamingResponse(chunks(), **_named(name))


def routes(client: AsyncClient) -> APIRouter:
    async def content(blob: str, name: str = "file") -> Response:
        return Response(await client.content(blob), **_named(name))

    async def report(mission: str) -> Response:
        return Response((await client.report(mission))["content"], **_named(f"{mission}.md"))

    async def bundle(mission: str) -> Response:
        with tempfile.TemporaryDirectory() as folder:
            await client.export(mission, path := f"{folder}/bundle")
            return _sent(open(path, "rb"), f"{mission}.zip")  # noqa: PTH123

    async def har(mission: str) -> Response:
        file: Any = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            archive = Har(file)
            async for page in client.traffic_pages(mission):
                await asyncio.to_thread(archive.add, page)
            archive.close()
        except BaseException:
            file.close()
            raise
        return _sent(file, f"{mission}.har")

    router = APIRouter()
    router.get("/content/{blob}")(content)
    for answer in (report, bundle, har):
        router.get(f"/{answer.__name__}/{{mission}}")(answer)
    return router
