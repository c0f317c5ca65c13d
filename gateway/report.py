"""A mission as a Markdown report. Text from users and agents stays text in it."""

import re

from ..events import Json
from ..events.cost_notes import list_cost_notes
from ..events.folds import Mission
from ..events.model import step_of, visit_of
from . import bodies
from .bodies import Results


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(text.split()))


def _label(edge: Json) -> str:
    when = edge.get("when", "")
    parts = [when if isinstance(when, str) else f"contains {when['contains']}"]
    parts += [f"up to {edge['max_visits']} visits"] if "max_visits" in edge else []
    text = re.sub(r"[^\w ,]", lambda c: f"#{ord(c[0])};", ", ".join(filter(None, parts)))
    return f'|"{text}"|' if text else ""


def _graph(edges: list[Json]) -> str:
    # Nodes get numbers, since `end` and other names are keywords to Mermaid.
    names = dict.fromkeys(name for edge in edges for name in (edge["from"], edge["to"]))
    ids = {name: f"n{number}" for number, name in enumerate(names)}
    lines = [f'    {ids[name]}["{name}"]' for name in names]
    lines += [f"    {ids[edge['from']]} -->{_label(edge)} {ids[edge['to']]}" for edge in edges]
    return _fenced("\n".join(["graph TD", *lines]), "mermaid")


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.3f} s"


def _timings(mission: Mission) -> str:
    lines = ["| Step | Visit | Agent | Status | Began after | Took |", "|---|--:|---|---|--:|--:|"]
    for path, step in mission.steps.items():
        cells = (
            _plain(step_of(path)) + (" (ask)" if "/" in path else ""),
            str(visit_of(path)),
            _plain(step.assigned.agent),
            bodies.outcome(step.outcome)["status"] if step.outcome else "running",
            _duration(bodies.seconds(mission.started, step.assigned)),
            _duration(bodies.seconds(step.assigned, step.outcome)),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def report(mission: Mission, text: str, edges: list[Json], ended: Results) -> str:
    facts = [
        f"- Status: **{mission.status}**",
        f"- Created: {mission.registered.time:%Y-%m-%d %H:%M:%S} UTC",
    ]
    if took := _duration(bodies.seconds(mission.started, mission.ending)):
        facts.append(f"- Duration: {took}")
    spent = ended["spent"]
    if spent["tokens"] or spent["unpriced_calls"]:
        facts.append(f"- Cost: ${spent['usd']:.4f} for {spent['tokens']:,} tokens")
    facts += [f"- {_plain(note)}" for note in list_cost_notes(spent)]
    if error := ended["error"]:
        facts.append(f"- Error: {_plain(error)}")
    facts += [
        f"- In doubt: {_plain(call.name)} in {_plain(call.path)}" for call, _ in mission.doubts
    ]
    parts = [f"# Mission {mission.id}", "\n".join(facts), _fenced(text)]
    parts += ["## Workflow", _graph(edges), "## Timings", _timings(mission), "## Results"]
    for step, result in ended["results"].items():
        content = result["content" if result["status"] == "success" else "message"]
        parts += [f"### {_plain(step)}", _fenced(content)]
    if files := mission.files:
        listed = (f"- {_plain(s)}/{_plain(n)}, {f.size:,} bytes" for (s, n), f in files.items())
        parts += ["## Files", "\n".join(listed)]
    return "\n\n".join(parts) + "\n"
