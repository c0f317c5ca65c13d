"""What a Python agent's function is given."""

import asyncio
import inspect
import os
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from ..events.call_hints import Opaque, get_captured_values
from ..events.content import describe
from ..events.errors import CallError
from ..events.folds import Call
from ..events.journal import Journal
from ..events.model import Effect, step_of, visit_of
from . import asks, model_handles
from .code_version import get_code_version
from .fork_guard import ForkGuard
from .step_loop import on_step_loop
from .web.environment import merged, variables
from .web.request_hooks import track_async_transport

if TYPE_CHECKING:
    import httpx
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool

    from .tools.kit import Kit
    from .work import Work

_EFFECTS = get_args(Effect.__value__)
_JSON_SCALARS = (str, bytes, int, float, type(None))


async def invoke(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a function of the user's. A plain one gets a thread, so that it may block."""
    try:
        if inspect.iscoroutinefunction(function):
            with ForkGuard():
                return await function(*args, **kwargs)
        result = await asyncio.to_thread(_guarded, function, args, kwargs)
        with ForkGuard():
            return await result if inspect.isawaitable(result) else result
    except (SystemExit, KeyboardInterrupt) as error:  # these would stop the event loop
        raise CallError(f"The code raised {error!r}.") from error


def _guarded(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        with ForkGuard():
            return function(*args, **kwargs)
    except StopIteration as error:  # a future cannot carry it, and would never finish
        raise CallError("The code raised StopIteration.") from error


class Chat(NamedTuple):
    """What a turn of a chat is told besides its text."""

    history: Sequence[Mapping[str, str]] = ()  # each with a `role` and its `content`
    preferences: Mapping[str, str] = {}
    connection: str = ""
    place: Mapping[str, str] = {}  # the connection's `csp` and `region`
    servers: Mapping[str, str] | None = None  # the only tool servers for this turn, and their URLs


class Context(Opaque):
    """A step's inputs, and its journaled ways to the outside."""

    def __init__(
        self,
        work: Work,
        journal: Journal,
        mission: str,
        instructions: str,
        inputs: dict[str, Any],
        files: Mapping[str, bytes],
        chat: Chat,
    ) -> None:
        self.work, self.journal, self.loop = work, journal, work.loop
        self.loop_thread = threading.get_ident()
        self.mission = mission
        """The mission's text. For an agent that was asked, the question."""
        self.instructions = instructions
        self.inputs = inputs
        """The outputs of the steps that lead to this one, by step."""
        self.files = files
        """The mission's attached files, by name."""
        self.chat = chat
        self.mission_id = work.writer.mission
        self.step = step_of(work.path)
        self.visit = visit_of(work.path)

    @on_step_loop
    async def call(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        effect: Effect = "write",
        key: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Call a function once. After a crash or a retry, its recorded result is returned."""
        if effect not in _EFFECTS:
            raise ValueError(f"effect is one of {', '.join(_EFFECTS)}, not {effect!r}")
        if not callable(function):
            raise TypeError("ctx.call takes a name, a function, then the function's arguments")
        request = {"args": args, "kwargs": kwargs}
        captured = get_captured_values(function)
        for index, value in (*enumerate(args), *kwargs.items()):
            if not isinstance(value, _JSON_SCALARS):  # the request may show only its type
                captured[f"argument.{index}"] = value

        async def perform(call: Call | None) -> Any:
            if self.work.writer.masker.veiled_handles:
                texts = model_handles.iterate_texts([describe(request), request, captured])
                data = b"\n".join(text for text in texts if b"[secret-" in text)
                await model_handles.refuse_veiled_handles(self.work, data, f"call {name}")
            return await invoke(function, *args, **kwargs)

        return await self.journal.call(
            name,
            request,
            effect,
            perform,
            key,
            captured=captured,
            code_version=get_code_version(self.work.code_hash, function),
        )

    @on_step_loop
    async def ask(
        self,
        agent: str,
        text: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        instructions: str = "",
        key: str | None = None,
    ) -> Any:
        """Give another agent a task, and return its output. Raises `CallError` if it fails."""
        question = asks.Question(agent, text, dict(inputs or {}), instructions)

        async def ask(call: Call | None) -> Any:
            if call is None:
                raise CallError("ctx.ask cannot be used inside ctx.call.")
            return await asks.answer(self.work, call, question)

        return await self.journal.call("ask", question._asdict(), "idempotent", ask, key)

    @cached_property
    def kit(self) -> Kit:
        from .tools.kit import Kit

        return Kit(self)

    @on_step_loop
    async def tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, key: str | None = None
    ) -> Any:
        """Call `server.tool`, once a person approves where that is needed. Raises `ToolError`."""
        from .tools.results import value_of

        tool, given = await self.kit.find(name), dict(arguments or {})
        return value_of(await self.kit.call(tool, given, key, wait_for_settlement=False))

    @on_step_loop
    async def tools(self) -> list[BaseTool]:
        """The agent's tools, for LangChain. Their calls are journaled and approved."""
        from .thinking.adapters import tools_of

        return await tools_of(self)

    def model(self, name: str = "default") -> BaseChatModel:
        """A model of the settings, for LangChain. Its calls are journaled and recorded."""
        from .thinking.adapters import model_of

        return model_of(self, name)

    @cached_property
    def http(self) -> httpx.AsyncClient:
        """Each request is recorded, and is a call: a `read` if it is safe, else a `write`."""
        import httpx

        from .web.transport import Transport

        transport = Transport(self.work, self.journal)
        track_async_transport(httpx, transport)  # for the requests that are inside a write
        return httpx.AsyncClient(transport=transport, timeout=None, trust_env=False)

    @property
    def environment(self) -> dict[str, str]:
        """For a child process: with these variables, its HTTP is recorded under this step."""
        work = self.work
        return merged(
            dict(os.environ), variables(work.settings, work.writer.masker, work.ticket(None))
        )

    @on_step_loop
    async def save(self, name: str, data: bytes | str) -> None:
        """Store an output file with the step. A later one of the same name takes its place."""
        content = data.encode() if isinstance(data, str) else bytes(data)
        await self.work.save(name, await model_handles.restore_file(self.work, content))

    @on_step_loop
    async def now(self) -> datetime:
        async def now(call: Call | None) -> datetime:
            return datetime.now(UTC)

        return datetime.fromisoformat(
            str(await self.journal.call("now", None, "read", now, kind="own"))
        )

    @on_step_loop
    async def random(self) -> float:
        async def draw(call: Call | None) -> float:
            return random.random()

        return await self.journal.call("random", None, "read", draw, kind="own")

    @on_step_loop
    async def sleep(self, seconds: float) -> None:
        """Wait. After a crash, only for the time that is left."""

        async def sleep(call: Call | None) -> None:
            link = self.work.link
            await asyncio.sleep(
                link.get_remaining_seconds(call.since, seconds) if call else seconds
            )

        await self.journal.call("sleep", seconds, "read", sleep, kind="own")
