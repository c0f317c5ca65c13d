"""What a step's workspace starts with: the attached files, and all that earlier steps made."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from string import Template
from typing import Any

from ...events.content import dump
from ...events.folds import Mission, Step
from ...events.model import EVIDENCE, StepCompleted, step_of
from ...events.rows import decode
from ...events.values import File
from ..context import Context
from .program import resource
from .workspace import EARLIER, INFO, LOG, MISSION, RESULT, aside

_QUOTED = 8_000  # characters of an input that mission.md repeats

type _Version = tuple[str, File | None]  # the step's path, and None where it removed the file


def _ancestry(mission: Mission, inputs: tuple[str, ...]) -> dict[str, set[str]]:
    """Each step that leads to these, in order, with those that it was handed directly."""
    found: dict[str, set[str]] = {}
    left = list(inputs)
    while left:
        if (path := left.pop()) not in found:
            found[path] = set(mission.steps[path].assigned.inputs)
            left += found[path]
    return {path: found[path] for path in mission.steps if path in found}


def _changes(steps: list[Step]) -> Iterator[tuple[str, File | None]]:
    for step in steps:
        own = (RESULT, LOG) if step.workspace else ()
        yield from ((aside(n), saved.file) for n, saved in step.files.items() if n not in own)
        yield from ((name, None) for name in (step.workspace.removed if step.workspace else ()))


def _versions(mission: Mission, ancestry: dict[str, set[str]]) -> dict[str, list[_Version]]:
    """A file has several where steps that ran side by side each changed it."""
    steps = mission.with_asks
    bit = {path: 1 << number for number, path in enumerate(ancestry)}
    seen = dict(bit)  # for each step, the steps whose files it saw
    versions: defaultdict[str, list[_Version]] = defaultdict(list)
    for path, inputs in ancestry.items():
        for earlier in inputs:
            seen[path] |= seen[earlier]
        for name, file in _changes(steps[path]):
            unseen = [v for v in versions[name] if not seen[path] & bit[v[0]] and v[1] != file]
            versions[name] = [*unseen, (path, file)]
    return versions


async def _from_steps(ctx: Context, files: dict[str, bytes]) -> tuple[dict[str, Any], list[str]]:
    """Changes the files. Returns each earlier step's latest output, and the rival files' names."""
    writer, inputs = ctx.work.writer, ctx.work.step.assigned.inputs
    if not inputs:
        return {}, []
    mission = Mission(decode(row) for row in await writer.rows() if row.type not in EVIDENCE)
    ancestry, wanted, rivals = _ancestry(mission, inputs), dict[str, File](), list[str]()
    for name, (*others, (_, latest)) in _versions(mission, ancestry).items():
        name = (await writer.reveal(name.encode())).decode()
        files.pop(name, None)
        wanted |= {name: latest} if latest else {}
        for path, file in others:
            place = f"{EARLIER}/{step_of(path)}/{name}"
            rivals.append(place if file else f"{step_of(path)} removed {name}")
            wanted |= {place: file} if file else {}
    folders = {str(folder) for name in wanted for folder in PurePosixPath(name).parents}
    for name in sorted(folders & wanted.keys()):  # one step made a file, and another a folder
        rivals.append(f"{EARLIER}/{name}.file")
        wanted[rivals[-1]] = wanted.pop(name)
    contents = await writer.fetch([file.blob for file in wanted.values()])
    for name, data in zip(wanted, contents, strict=True):
        files[name] = await writer.reveal(data)
    ends = {step_of(path): mission.steps[path].outcome for path in ancestry}
    outputs = {step: end.output for step, end in ends.items() if isinstance(end, StepCompleted)}
    return dict(zip(outputs, await writer.unpack(*outputs.values()), strict=True)), rivals


def _section(title: str, *parts: str) -> list[str]:
    return [f"# {title}", *filter(None, parts)] if any(parts) else []


async def contents(ctx: Context, instructions: str, callback_url: str) -> dict[str, bytes]:
    files = {aside(name): data for name, data in ctx.files.items()}
    outputs, rivals = await _from_steps(ctx, files)
    count, told, older = len(files), list[str](), list[str]()
    for step, output in (outputs | ctx.inputs).items():
        text = output if isinstance(output, str) else dump(output)
        files[name := f"{EARLIER}/{step.replace('/', '_')}.md"] = text.encode()
        if step in ctx.inputs:
            told += [f"## From {step}, in {name}", text if len(text) <= _QUOTED else ""]
        else:
            older.append(f"- {name}")
    history = (f"{message['role']}: {message['content']}" for message in ctx.chat.history)
    sections = [
        *_section("The conversation so far", *history),
        *_section("Mission", ctx.mission),
        *_section("Your part", instructions, ctx.instructions),
        *_section("Inputs", *told),
        *_section("Results of steps before those", "\n".join(older)),
        *_section("Files", f"This folder holds {count:,} files to work on." * bool(count)),
        *_section("Other versions, by steps that ran side by side", "\n".join(rivals)),
    ]
    about = {"url": callback_url, "mission": ctx.mission_id, "agent": ctx.work.step.assigned.agent}
    info = Template(resource(INFO)).substitute(about)
    return files | {MISSION: ("\n\n".join(sections) + "\n").encode(), INFO: f"{info}\n".encode()}
