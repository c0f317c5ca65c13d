"""A mission's exchanges as the API shows them."""

import base64
from dataclasses import dataclass, field

from ...actors.web.packing import unpack_headers
from ...events import Json
from ...events.model import EVIDENCE, ExchangeContinued, ExchangeEnded, ExchangeStarted, step_of
from ...events.requests import Read
from ...events.rows import Row, decode
from ...events.values import Body
from ...events.writer import Submit, Writer
from . import kinds, models

_PAGE = 64 << 20  # bytes of requests, after which a page with bodies ends


@dataclass
class Exchange:
    started: ExchangeStarted
    parts: list[ExchangeContinued] = field(default_factory=list[ExchangeContinued])
    ended: ExchangeEnded | None = None
    is_erased: bool = False

    @property
    def bodies(self) -> list[Body]:
        last = self.ended.body if self.ended else None
        return [self.started.body, last or Body(size=0), *(part.body for part in self.parts)]


async def gather(submit: Submit, mission: str, after: int, limit: int) -> list[Exchange]:
    """The first exchanges that began after a seq, with all that is known of them."""
    found: dict[str, Exchange] = {}
    unfinished: set[str] = set()
    while (len(found) < limit or unfinished) and (rows := await submit(Read(mission, after))):
        row: Row
        for row in rows:
            after = row.seq
            if row.type == "ExchangeStarted" and len(found) < limit:
                unfinished.add(row.key)
            elif row.type not in EVIDENCE or row.key not in found:
                continue
            match event := decode(row):
                case ExchangeStarted():
                    found[row.key] = Exchange(event, is_erased=not row.salt)
                case ExchangeContinued():
                    found[row.key].parts.append(event)
                case ExchangeEnded():
                    found[row.key].ended = event
                    if event.status != 101:  # a WebSocket's messages come after its handshake
                        unfinished.discard(row.key)
                case _:
                    pass
    return list(found.values())


def _content(data: bytes | None) -> Json:
    try:
        return {} if data is None else {"body": data.decode()}
    except UnicodeDecodeError:
        return {"body": None, "base64": base64.b64encode(data or b"").decode()}


def _shown(exchange: Exchange, contents: list[bytes] | None) -> Json:
    started, ended, parts = exchange.started, exchange.ended, exchange.parts
    request, response, *messages = contents or [None] * (len(parts) + 2)
    streamed = [part for part in parts if part.form == "stream"]
    if contents and streamed:
        response = b"".join([*contents[2:], contents[1]])
    shown: Json = {
        "id": started.key,
        "kind": started.kind,
        "replayed": bool(started.replayed),
        "erased": exchange.is_erased,
        "from": started.sender,
        "to": started.receiver,
        "step": step_of(started.path) or None,
        "path": started.path or None,
        "call": started.call,
        "method": started.method,
        "url": started.url,
        "version": started.version,
        "status": ended and ended.status,
        "error": ended.error if ended else "Its end is not recorded.",
        "usage": ended and ended.usage and ended.usage.model_dump(),
        "request": {
            "seq": started.seq,
            "time": started.time,
            "headers": unpack_headers(started.headers),
            "size": started.body.size,
            "cut": started.body.cut,
            **_content(request),
        },
        "response": None,
        "messages": [
            {
                "seq": part.seq,
                "time": part.time,
                "from": started.sender if part.from_client else started.receiver,
                "from_client": part.from_client,
                "form": part.form,
                "size": part.body.size,
                "cut": part.body.cut,
                **_content(content),
            }
            for part, content in zip(parts, messages, strict=True)
            if part.form != "stream"
        ],
    }
    if exchange.is_erased:
        return shown | {"error": "Erased"}
    if last := ended if ended and ended.body else streamed[-1] if streamed else None:
        shown["response"] = {
            "seq": last.seq,
            "time": last.time,
            "headers": unpack_headers(ended.headers if ended else ""),
            "size": last.body.size
            if last is ended and last.body
            else sum(p.body.size for p in streamed),
            "cut": any(body.cut for body in exchange.bodies[1 : 2 + len(streamed)]),
            **_content(response),
        }
    if request is not None and response is not None:
        if started.kind == "model" and (api := kinds.api_of(started.url)):
            shown["model"] = models.model_call(api, started.url, request, response)
        elif started.kind == "tool-call":
            shown["tool"] = kinds.tool_call(started.url, request, response)
    return shown


async def page(writer: Writer, submit: Submit, after: int, limit: int, bodies: bool) -> Json:
    found = await gather(submit, writer.mission, after, limit + 1)
    exchanges: list[Exchange] = []
    room = _PAGE
    for exchange in found[:limit]:
        if room > 0 or not bodies:
            exchanges.append(exchange)
            room -= sum(body.size for body in exchange.bodies)
    wanted = [body for exchange in exchanges for body in exchange.bodies] if bodies else []
    contents = iter(await writer.bodies(wanted))
    shown = [
        _shown(one, [next(contents) for _ in one.bodies] if bodies else None) for one in exchanges
    ]
    more = exchanges and len(found) > len(exchanges)
    return {"exchanges": shown, "next": exchanges[-1].started.seq if more else None}
