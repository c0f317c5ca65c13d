"""One side of a comparison: each property of a mission or a step as text that can be diffed."""

import json
import re
from collections import defaultdict
from hashlib import sha256

from ..events import Json
from ..events.content import dump
from ..events.folds import Call, Mission, Step
from ..events.likeness import blanked, laid_out
from ..events.model import Event, ExchangeEnded, StepCompleted, step_of
from ..events.values import Body, File, Value
from ..events.writer import Writer
from . import bodies

_MAX_DIFFED_FILE_BYTES = 1 << 20
_PROTOCOL_CALLS = ("http", "model")
# In a model's messages and an HTTP response's envelope, these differ in every run.
_GENERATED_FIELD = re.compile(r'("(?:id|headers|body_digest|conversation)": ")(?:[^"\\]|\\.)*')
_OPTIONS_DIGEST = re.compile(r'("options": ")\w*')


def _align_steps(mission: Mission) -> dict[str, Step]:
    """An asked step goes by the label of its ask, since keys differ between missions."""
    names: dict[str, str] = {}
    for path in mission.steps:
        asker, _, key = path.rpartition("/")
        call = mission.steps[asker].calls.get(key) if asker else None
        names[path] = f"{names[asker]}/{call.started.label if call else key}" if asker else path
    return {names[path]: step for path, step in mission.steps.items()}


class ComparedRun:
    def __init__(self, writer: Writer, events: list[Event], has_shared_key: bool) -> None:
        """With `has_shared_key`, both runs have one masking key, so their handles are compared."""
        self._writer, self._has_shared_key = writer, has_shared_key
        self.mission = Mission(events)
        self.steps, self._with_asks = _align_steps(self.mission), self.mission.with_asks
        self._texts: dict[Value, str] = {}  # of the mission's values, which most steps repeat
        self._tokens, self._usd = defaultdict[str, int](int), defaultdict[str, float](float)
        for event in events:
            if isinstance(event, ExchangeEnded) and (used := event.usage):
                self._tokens[event.path] += (used.input_tokens or 0) + (used.output_tokens or 0)
                self._usd[event.path] += used.usd or 0

    def _normalize_handles(self, text: str) -> str:
        return text if self._has_shared_key else blanked(text)

    async def _read_text(self, value: Value | None) -> str:
        if value is None:
            return ""
        if (text := self._texts.get(value)) is None:
            text = self._normalize_handles((await self._writer.shown([value]))[0])
            registered = self.mission.registered
            if value in (registered.text, registered.legacy):
                self._texts[value] = text
        return text

    async def describe_mission(self) -> dict[str, str]:
        registered, failure = self.mission.registered, getattr(self.mission.ending, "failure", None)
        return {
            "mission text": await self._read_text(registered.text),
            "workflow": laid_out(await self._read_text(registered.workflow)),
            "chat context": laid_out(await self._read_text(registered.chat)),
            "budget": registered.budget.model_dump_json() if registered.budget else "",
            "pre-approved tools": "\n".join(sorted(registered.allowed or ())),
            "status": f"{self.mission.status}\n{failure.message if failure else ''}".strip(),
        }

    async def describe_inputs(self, step: Step) -> dict[str, str]:
        assigned = step.assigned
        text = await self._read_text(assigned.text)
        instructions = self._normalize_handles(assigned.instructions)
        legacy = json.loads(await self._read_text(assigned.legacy) or "{}")
        settings = json.loads(await self._read_text(assigned.settings) or "{}")
        settings |= {"timeout": assigned.timeout, "retries": assigned.retries}
        if model := legacy.get("models", {}).get(step_of(assigned.path)):
            settings["model"] = model
        return {
            "assignment": f"{assigned.agent}\n{text}\n{instructions}".strip(),
            "inputs": "\n".join([*sorted(assigned.inputs), await self._read_text(assigned.handed)]),
            "settings": laid_out(dump(settings)),
        }

    def describe_execution(self, step: Step) -> dict[str, str]:
        """Return what is compared only if `step` ran in both missions."""
        decided = (approval.decided for approval in step.approvals.values())
        decisions = (f"{one.tool}: {one.decision} {one.reason}" for one in decided if one)
        return {
            "approvals": "\n".join(sorted(decisions)),
            "removed files": "\n".join(sorted(step.workspace.removed if step.workspace else ())),
            "failed attempts": "\n".join(retry.failure.message for retry in step.retries),
        }

    async def describe_output(self, step: Step) -> str:
        if isinstance(step.outcome, StepCompleted):
            return await self._read_text(step.outcome.output)
        return bodies.outcome(step.outcome)["message"] if step.outcome else "It is running."

    async def describe_request(self, call: Call) -> str:
        started = call.started
        request = laid_out(await self._read_text(started.request))
        if started.name not in _PROTOCOL_CALLS:
            return request
        [data] = await self._writer.bodies([started.body or Body(size=0)])
        body = self._normalize_handles(data.decode(errors="backslashreplace"))
        if not self._has_shared_key:
            request = _OPTIONS_DIGEST.sub(r"\1", request)
        if started.name == "model":
            body = _GENERATED_FIELD.sub(r"\1", laid_out(body))
        return "\n".join([_GENERATED_FIELD.sub(r"\1", request), laid_out(body)])

    async def describe_result(self, call: Call) -> str:
        if result := getattr(call.outcome, "result", None):
            text = laid_out(await self._read_text(result))
            is_protocol = call.started.name in _PROTOCOL_CALLS
            return _GENERATED_FIELD.sub(r"\1", text) if is_protocol else text
        failure = getattr(call.outcome, "failure", None)
        return f"Failed: {failure.message}" if failure else "No answer."

    async def list_attachments(self, manifest: Value | None) -> dict[str, File]:
        files = map(File.model_validate, json.loads(await self._read_text(manifest) or "[]"))
        return {file.name: file for file in files}

    def list_saved_files(self, step: Step, include_asks: bool) -> dict[str, File]:
        authors = self._with_asks[step.assigned.path] if include_asks else [step]
        return {name: saved.file for one in authors for name, saved in one.files.items()}

    async def describe_file(self, file: File | None) -> str:
        """Return the text of a small text file, and the size and hash of any other."""
        if file is None:
            return "(no such file)"
        if file.size > _MAX_DIFFED_FILE_BYTES:
            return f"({file.size:,} bytes, SHA-256 {file.blob})"
        [data] = await self._writer.fetch([file.blob])
        try:
            return self._normalize_handles(data.decode())
        except UnicodeDecodeError:
            return f"({file.size:,} bytes, SHA-256 {sha256(data).hexdigest()})"

    def summarize_step(self, step: Step | None) -> Json | None:
        return step and {
            "agent": step.assigned.agent,
            "status": bodies.outcome(step.outcome)["status"] if step.outcome else "running",
            "tokens": self._tokens[step.assigned.path],
            "usd": round(self._usd[step.assigned.path], 9),
            "seconds": bodies.seconds(step.assigned, step.outcome),
        }

    def summarize_mission(self) -> Json:
        mission = self.mission
        return {
            "missionId": mission.id,
            "status": mission.status,
            "tokens": sum(self._tokens.values()),
            "usd": round(sum(self._usd.values()), 9),
            "seconds": bodies.seconds(mission.started, mission.ending),
        }
