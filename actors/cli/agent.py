"""A step of a CLI: one journaled call, from a fresh workspace to its result and artifacts."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import cast

from ...events.errors import CallError, FatalError, InputError, UnansweredError
from ...events.failures import summarise
from ...events.folds import Call
from ...events.masking import find_model_handles
from ...events.model import CallDoubted, WorkspaceSaved
from ...events.secret_detection import is_secret_variable
from .. import callbacks, model_handles, programs
from ..context import Context
from ..kinds import CliSettings
from ..web.environment import NODE_PROXY, variables
from . import confinement, inheritance
from .claude import Claude
from .gemini import Gemini
from .output import Output
from .program import Program, resource
from .workspace import LOG, RESULT, Changes, Workspace

_PROGRAMS: dict[str | None, type[Program]] = {"claude": Claude, "gemini": Gemini, None: Program}
_SIGNALS = (129, 130, 134, 137, 139, 143)  # Gemini CLI has exit statuses of its own among the rest
_UNDONE = "The job is not done"


async def _on_disk[T](act: Callable[[], T]) -> T:
    """In a thread, which a cancel waits for: the next user of the folder must find it still."""
    task = asyncio.ensure_future(asyncio.to_thread(act))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


class _Job:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._work = ctx, (work := ctx.work)
        self._name = work.step.assigned.agent
        self._own = cast(CliSettings, work.settings.agent(self._name))
        if work.model:
            self._own = self._own.model_copy(update={"model": work.model})
        folder = work.writer.masker.digest(f"{ctx.mission_id} {work.path}".encode())
        self._space = Workspace(work.settings.home.path.resolve() / "workspaces" / folder)
        self._round = callbacks.present_round(work.step)
        self._broken: set[str] = set()  # exchanges with no end

    async def _given(self) -> dict[str, bytes]:
        url = callbacks.url(self._work, self._work.settings.site.nearest, self._round)
        return await inheritance.contents(self._ctx, self._own.instructions, url)

    def _launch(self, program: Program, call: Call, tried: int) -> tuple[list[str], dict[str, str]]:
        own, work, space = self._own, self._work, self._space
        environment = programs.inherited(program.variables) | {
            "HOME": str(space.home),
            "TMPDIR": str(space.temporary),
            "LANG": "C.UTF-8",
            "GIT_CEILING_DIRECTORIES": str(space.root),  # the state may lie in a user's repository
            **programs.expanded(own.env),
        }
        command = own.words(work.settings.folder)
        prompt = " ".join([resource("task.md"), *[resource("callback.md")] * own.shell])
        readable = [work.settings.folder / Path(path).expanduser() for path in own.readable]
        if confined := confinement.in_use(own):
            files = [Path(word) for word in command if word[:1] == "/" and os.path.isfile(word)]  # noqa: PTH113
            if node := shutil.which("node", path=environment.get("PATH")):
                files.append(Path(node))
                environment["PATH"] = f"{files[-1].resolve().parent}:{environment.get('PATH', '')}"
            command = [str(Path(w).resolve()) if Path(w) in files else w for w in command]
            readable += [path for one in files for path in confinement.installation(one.resolve())]
        elif own.sandbox:
            raise FatalError(
                f"Agent '{self._name}' asks for a sandbox, and bubblewrap does not work."
            )
        command = program.prepare(command, prompt, environment)
        masker = work.writer.masker
        masker.keep(
            os.fsencode(text) for name, text in environment.items() if is_secret_variable(name)
        )
        ticket = work.ticket(call)._replace(cli=tried, round=self._round)
        environment |= variables(work.settings, masker, ticket)
        if confined:
            readable += [work.settings.home.bundle, NODE_PROXY]
            hidden = [work.settings.folder, work.settings.home.path]
            command = confinement.confined(
                command, hidden, readable, [space.root, *program.writable], program.covered
            )
        return command, environment

    async def _save(self, given: dict[str, bytes], output: Output | None) -> Changes:
        work = self._work
        changes = await _on_disk(lambda: self._space.changes(given))
        # A model that writes a file gives its secrets as the handles that it read.
        handles = {one for data in changes.files.values() for one in find_model_handles(data)}
        secrets = await model_handles.read_deliverable_secrets(work, handles, given.values())

        def pack_changes() -> WorkspaceSaved:
            for name, data in changes.files.items() if secrets else ():
                changes.files[name] = work.writer.masker.unveil(data, secrets)
            files = changes.files | ({LOG: output.log(changes.notes)} if output else {})
            return WorkspaceSaved(
                **work.about(key=os.urandom(8).hex()),
                files=tuple(work.writer.pack_file(name, data) for name, data in files.items()),
                removed=tuple(
                    work.writer.masker.mask_text(name, escape=True) for name in changes.removed
                ),
            )

        await work.record(await _on_disk(pack_changes))
        return changes

    def _result(self, program: Program, changes: Changes) -> str:
        if changes.lost:
            raise FatalError(
                f"Its files pass the limit of 20,000, 256 MiB, or 100 MiB each. See {LOG}."
            )
        if (callback := self._work.step.callbacks.get(self._round)) and callback.failure:
            raise CallError(f"{_UNDONE}, as it reported: {callback.failure.message}")
        try:
            text = changes.files.get(RESULT, b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise CallError(f"{_UNDONE}: its {RESULT} is not UTF-8 text.") from None
        if not text.strip():
            causes = [note for note in changes.notes if RESULT in note] + program.refused[-2:]
            raise CallError(" ".join([f"{_UNDONE}: it wrote no {RESULT}.", *causes]))
        return text

    async def _perform(self, call: Call, tried: int) -> str:
        own, space, given = self._own, self._space, await self._given()
        program = _PROGRAMS[own.cli](self._work, own, call.started.key)
        output = Output(program.hear)
        try:
            await _on_disk(lambda: space.fill(given))
            command, environment = self._launch(program, call, tried)
        except (OSError, InputError) as error:
            raise FatalError(f"Agent '{self._name}' cannot start: {summarise(error)}") from None
        place = {"cwd": space.path, "env": environment, "stdin": DEVNULL}
        try:
            try:
                async with programs.running(command, **place, stdout=PIPE, stderr=PIPE) as child:
                    status = await output.read(child, own.idle)
            finally:
                changes = await self._save(given, output)
            if status in (_SIGNALS if own.cli else range(129, 160)):
                raise UnansweredError(f"It was ended by signal {status - 128}.")
            errors = self._work.writer.masker.mask(output.errors)[-1_000:].decode(errors="replace")
            if confinement.in_use(own) and status in (1, 126, 127):
                errors += " If the sandbox hides what it needs, list that under `readable`."
            program.judge(status, errors)
            return self._result(program, changes)
        except CallError as error:
            wrote = own.effect == "write" and (program.acted or not own.cli)
            if wrote and type(error) is CallError:
                raise FatalError(
                    f"{error} It may have changed something, so it is not retried."
                ) from None
            raise

    async def run(self) -> str:
        own, step = self._own, self._work.step
        cut_short = any(isinstance(c.outcome, CallDoubted | None) for c in step.calls.values())
        try:
            if own.effect == "write" and cut_short and self._space.path.exists():
                await self._save(await self._given(), None)  # for whoever settles the doubt
                await _on_disk(self._space.remove)
            # The same answers would lead to the same end, so such a retry is a call of its own.
            key = f"run {1 + sum(one.failure.message.startswith(_UNDONE) for one in step.retries)}"
            request = {"cli": own.cli} if own.cli else {"command": own.command}
            return await self._ctx.journal.call("cli", request, own.effect, self._attempt, key)
        finally:
            await _on_disk(self._space.remove)

    async def _attempt(self, call: Call | None) -> str:
        assert call
        tried = call.started.ordinal
        while True:
            try:
                return await self._perform(call, tried)
            except CallError as error:
                again = type(error) is CallError and tried < call.started.ordinal + 2
                if not (again and await self._recorder_died()):
                    raise
            finally:
                await _on_disk(self._space.remove)
            tried += 1

    async def _recorder_died(self) -> bool:
        """Then an exchange of this run has no end. A crash must use up no retry."""
        rows = [row for row in await self._work.writer.rows() if row.path == self._work.path]
        begun, ended = (
            {r.key for r in rows if r.type == kind} for kind in ("ExchangeStarted", "ExchangeEnded")
        )
        known, self._broken = self._broken, begun - ended
        return bool(self._broken - known)


async def run(ctx: Context) -> str:
    return await _Job(ctx).run()
