"""`missionlog traffic`: a mission's exchanges as a table, as a sequence, or in a file."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from ..events import Json
from ..gateway import AsyncClient
from ..gateway.downloads import new_file
from . import terminal

_SHOWN = 400  # characters of a body
_FEW = 5  # exchanges, up to which the sequence follows the table unasked


def _took(exchange: Json) -> str:
    if not exchange["response"]:
        return ""
    began, ended = (
        datetime.fromisoformat(exchange[side]["time"]) for side in ("request", "response")
    )
    return f"{(ended - began).total_seconds() * 1000:,.0f} ms"


def _remarks(exchange: Json) -> Iterator[str]:
    if usage := exchange["usage"]:
        tokens = (
            "{input_tokens:,} + {output_tokens:,}".format(**usage)
            if usage["input_tokens"]
            else "unknown"
        )
        cost = "cost unknown" if usage["usd"] is None else f"${usage['usd']:.4f}"
        yield f"{usage['model'] or 'unnamed model'}, {tokens} tokens, {cost}"
    if exchange["messages"]:
        yield f"{len(exchange['messages']):,} messages"
    if any(side and side["cut"] for side in (exchange["request"], exchange["response"])):
        yield "body cut"
    if exchange["error"]:
        yield exchange["error"]


def _target(exchange: Json) -> str:
    return f"{exchange['method']} /{''.join(exchange['url'].split('/', 3)[3:])}"[:120]


def _table(exchanges: list[Json]) -> None:
    rows = [
        (
            str(number),
            one["kind"],
            f"{one['from']} -> {one['to']}",
            _target(one),
            str(one["status"] or "-"),
            _took(one),
            "; ".join(_remarks(one)),
        )
        for number, one in enumerate(exchanges, 1)
    ]
    columns = ("#", "Kind", "Between", "Request", "Status", "Took", "Notes")
    terminal.out.print(terminal.table(columns, rows) if rows else "No exchanges.")


def _excerpt(message: Json, text: str | None = None) -> str:
    text = text or message["body"]
    if text is None:
        return f"({message['size']:,} bytes, not text)"
    text = " ".join(text[: _SHOWN * 4].split())
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def _messages(exchange: Json) -> Iterator[tuple[int, str, str]]:
    """For each message: its seq, its heading and the start of its body."""
    there, back = "{from} -> {to}".format(**exchange), "{to} -> {from}".format(**exchange)
    request, response = exchange["request"], exchange["response"]
    remarks = "; ".join(_remarks(exchange))
    heading = f"{there}  [{exchange['kind']}] {_target(exchange)}"
    yield request["seq"], heading if response else f"{heading}  {remarks}", _excerpt(request)
    if response:
        said = exchange.get("model", {}).get("text")
        heading = f"{back}  [response] {exchange['status'] or ''}  {remarks}"
        yield response["seq"], heading.rstrip(), _excerpt(response, said)
    for one in exchange["messages"]:
        yield one["seq"], f"{there if one['from_client'] else back}  [websocket]", _excerpt(one)


async def show(client: AsyncClient, mission: str, as_sequence: bool) -> None:
    found = client.traffic_pages(mission, bodies=as_sequence)
    if not as_sequence:
        exchanges = [one async for page in found for one in page]
        _table(exchanges)
        if not 0 < len(exchanges) <= _FEW:
            return
        terminal.say("")
        found = client.traffic_pages(mission, bodies=True)
    lines = [line async for page in found for one in page for line in _messages(one)]
    for number, (_, heading, excerpt) in enumerate(sorted(lines), 1):
        terminal.say(f"{number}. {heading}" + (f"\n   {excerpt}" if excerpt else ""))


async def export(client: AsyncClient, mission: str, har: Path | None, flows: Path | None) -> int:
    """Each file is written whole or not at all. Returns the number of exchanges."""
    from ..gateway.traffic.export import Har, write_flows

    count = 0
    with ExitStack() as stack:
        archive = har and Har(stack.enter_context(new_file(har, overwrite=True)))
        dump = flows and stack.enter_context(new_file(flows, overwrite=True))
        async for page in client.traffic_pages(mission):
            count += len(page)
            if archive:
                archive.add(page)
            if dump:
                write_flows(dump, page)
        if archive:
            archive.close()
    return count
