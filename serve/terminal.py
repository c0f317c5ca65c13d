"""Prints for people. Text from agents stays text: it can neither style nor drive the terminal."""

import json
import re
import textwrap
from collections.abc import Iterable
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..events import Json
from ..events.cost_notes import list_cost_notes

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {
    **dict.fromkeys(("completed", "success"), "green"),
    **dict.fromkeys(("failed", "timeout"), "red"),
    **dict.fromkeys(("waiting", "retrying", "cancelled"), "yellow"),
    "running": "cyan",
}


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    print(harmless(text))


def note(text: str, style: str = "") -> None:
    err.print(harmless(text), style=style, soft_wrap=True)


def as_json(body: object) -> None:
    print(json.dumps(body, ensure_ascii=False, indent=2))


def coloured(status: str) -> Text:
    return Text(status, _COLOURS.get(status, ""))


def when(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S}"


def took(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f} s"


def table(columns: Iterable[str], rows: Iterable[Iterable[str | Text]]) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for number, column in enumerate(columns):
        grid.add_column(column, no_wrap=number == 0, overflow="fold")
    for row in rows:
        grid.add_row(
            *(c if isinstance(c, Text) else Text(harmless(" ".join(c.split()))) for c in row)
        )
    return grid


def results(body: Json, steps: Iterable[str] | None = None) -> None:
    for step in body["results"] if steps is None else steps:
        if (result := body["results"].get(step)) and result["status"] == "success":
            out.rule(step, align="left", style="dim")
            say(result["content"])
    note(f"Mission {body['missionId']} {body['status']}.", _COLOURS.get(body["status"], ""))
    if (spent := body["spent"])["tokens"]:
        cost = f", ${spent['usd']:.4f}" if spent["usd"] else ""
        note(f"It used {spent['tokens']:,} tokens{cost}.", "dim")
    for cost_note in list_cost_notes(spent):
        note(cost_note, "yellow")
    troubles(body)


def approval(one: Json) -> str:
    request = json.dumps(one["request"], ensure_ascii=False)
    verb = "called" if one["reason"] == "in-doubt" else "wants to call"
    text = f"{one['agent']} {verb} {one['call']} {request}"
    text += f" ({one['detail']})"
    if sent := one["body"]:
        text += f"\n  with {sent.get('inline') or f'the body at /api/content/{sent["blob"]}'}"
    if diff := one["diff"]:
        text += f"\n{textwrap.indent(diff, '  ')}"
    # Marks that are not printed could make the arguments look like others.
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def troubles(body: Json) -> None:
    if body["error"]:
        note(body["error"], "red")
    if body["in_doubt"]:
        note("A write is in doubt, or a step diverged. See `missionlog approvals`, then `settle`.")
        note(
            "A CLI's files are in `missionlog files`. An outside agent's callback settles its own."
        )
    elif body["status"] == "waiting":
        short = body["missionId"][:8]
        note(
            f"A call needs approval. See `missionlog approvals`, then `approve {short}` or `deny`."
        )
