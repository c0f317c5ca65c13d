"""Two missions side by side: their steps and calls aligned, and each difference between them."""

from typing import NamedTuple

from ..events import Json
from ..events.folds import Step
from ..events.likeness import difference
from ..events.model import Event, StepCompleted, step_of, visit_of
from ..events.values import File, Value
from ..events.writer import Writer
from .compared_run import ComparedRun

_MAX_FILE_DIFFS = 100  # for one set of files; further files that differ are only named


class Side(NamedTuple):
    writer: Writer
    events: list[Event]


def _diff_texts(old: str, new: str) -> str:
    """`difference` blanks handles, so it is empty for texts that differ only in a secret."""
    return "" if old == new else difference(old, new, ("a", "b")) or "A secret differs."


def _diff_properties(old: dict[str, str], new: dict[str, str]) -> list[Json]:
    changed = (name for name in old if old[name] != new[name])
    return [{"change": name, "diff": _diff_texts(old[name], new[name])} for name in changed]


def _is_reused(step: Step | None) -> bool:
    return bool(step and isinstance(step.outcome, StepCompleted) and step.outcome.reused)


def _describe_outcome(step: Step) -> str:
    if isinstance(step.outcome, StepCompleted):
        return f"completed with {step.outcome.output.format}"
    return step.outcome.type if step.outcome else "running"


class _Comparison(NamedTuple):
    a: ComparedRun
    b: ComparedRun

    async def _diff_files(
        self, kind: str, old: dict[str, File], new: dict[str, File]
    ) -> list[Json]:
        differences: list[Json] = []
        for name in sorted(name for name in old | new if old.get(name) != new.get(name)):
            diff = ""
            if len(differences) < _MAX_FILE_DIFFS:
                diff = _diff_texts(
                    await self.a.describe_file(old.get(name)),
                    await self.b.describe_file(new.get(name)),
                )
                if not diff and name in old and name in new:  # only their masking keys differ
                    continue
            differences.append({"change": f"{kind} {name}", "diff": diff})
        return differences

    async def diff_attachments(self, old: Value | None, new: Value | None) -> list[Json]:
        if old == new:
            return []
        return await self._diff_files(
            "attachment", await self.a.list_attachments(old), await self.b.list_attachments(new)
        )

    async def _diff_calls(self, left: Step, right: Step) -> list[Json]:
        a, b = self
        ours, theirs = ({c.started.label: c for c in s.calls.values()} for s in (left, right))
        starts = (call.started for call in (*ours.values(), *theirs.values()))
        own = {started.label for started in starts if started.kind == "own" and not started.reused}
        calls: list[Json] = []
        for label in [one for one in ours | theirs if one not in own]:
            one, other, change, diff = ours.get(label), theirs.get(label), None, ""
            if not one or not other:
                change = "only in a" if one else "only in b"
            elif diff := _diff_texts(
                await a.describe_request(one), await b.describe_request(other)
            ):
                change = "request"
            elif diff := _diff_texts(await a.describe_result(one), await b.describe_result(other)):
                change = "result"
            calls.append({"call": label, "change": change, "diff": diff})
        return calls

    async def _diff_inputs(self, left: Step, right: Step) -> list[Json]:
        a, b = self
        found = _diff_properties(await a.describe_inputs(left), await b.describe_inputs(right))
        manifests = left.assigned.files, right.assigned.files
        if manifests != (a.mission.registered.files, b.mission.registered.files):
            found += await self.diff_attachments(*manifests)
        return found

    async def _diff_effects(self, left: Step, right: Step, is_reused: bool) -> list[Json]:
        """A reused step holds the files of its asks as its own."""
        a, b = self
        saved = a.list_saved_files(left, is_reused), b.list_saved_files(right, is_reused)
        found = await self._diff_files("saved file", *saved)
        old, new = dict[str, str](), dict[str, str]()
        if not is_reused:
            old, new = a.describe_execution(left), b.describe_execution(right)
        old["outcome"], new["outcome"] = _describe_outcome(left), _describe_outcome(right)
        if left.outcome and right.outcome and left.outcome.code and right.outcome.code:
            old["code"], new["code"] = left.outcome.code, right.outcome.code
        return found + _diff_properties(old, new)

    async def compare_step(self, name: str, is_reused: bool) -> tuple[Json, list[Json]]:
        """Return the step's entry, and all its differences in the order in which they arose."""
        a, b = self
        left, right = a.steps.get(name), b.steps.get(name)
        inputs, calls, effects, output = list[Json](), list[Json](), list[Json](), ""
        if left and right:
            inputs = await self._diff_inputs(left, right)
            calls = [] if is_reused else await self._diff_calls(left, right)
            output = _diff_texts(await a.describe_output(left), await b.describe_output(right))
            effects = await self._diff_effects(left, right, is_reused)
            found = [*inputs, *(call for call in calls if call["change"])]
            found += [{"change": "output", "diff": output}] * bool(output) + effects
        else:
            found = [{"change": "only in a" if left else "only in b", "diff": ""}]
        location = {"step": step_of(name), "visit": visit_of(name), "path": name}
        entry = location | {"a": a.summarize_step(left), "b": b.summarize_step(right)}
        entry |= {"same": not found, "calls": calls, "output_diff": output}
        entry |= {"differences": inputs + effects}
        return entry, [location | {"call": None} | one for one in found]


def _build_report(
    comparison: _Comparison, candidates: list[Json], differences: list[Json], steps: list[Json]
) -> Json:
    """The first of `candidates` is the divergence. `differences` are those of the whole mission."""
    no_location = dict.fromkeys(("step", "visit", "path", "call"))
    return {
        "identical": not candidates,
        "divergence": no_location | candidates[0] if candidates else None,
        "differences": differences,
        "a": comparison.a.summarize_mission(),
        "b": comparison.b.summarize_mission(),
        "steps": steps,
    }


async def compare(first: Side, second: Side) -> Json:
    has_import = any(event.type == "MissionImported" for event in (*first.events, *second.events))
    a, b = comparison = _Comparison(
        ComparedRun(*first, not has_import), ComparedRun(*second, not has_import)
    )
    if erased_ids := [run.mission.id for run in comparison if run.mission.erased]:
        erasure = {
            "change": "erased",
            "diff": f"Mission {erased_ids[0]} has no content to compare.",
        }
        return _build_report(comparison, [erasure], [erasure], [])
    attachments = await comparison.diff_attachments(
        a.mission.registered.files, b.mission.registered.files
    )
    properties = _diff_properties(await a.describe_mission(), await b.describe_mission())
    steps, step_differences = list[Json](), list[Json]()
    for name in a.steps | b.steps:
        top = name.partition("/")[0]
        is_reused = _is_reused(a.steps.get(top)) or _is_reused(b.steps.get(top))
        if name == top or not is_reused:  # a fork does not copy the asks of a reused step
            entry, found = await comparison.compare_step(name, is_reused)
            steps.append(entry)
            step_differences += found[:1]
    # A step says more precisely where a changed workflow or text first had an effect.
    candidates = [*attachments, *step_differences, *properties]
    return _build_report(comparison, candidates, attachments + properties, steps)
