"""The loop of reasoning and acting, as a LangGraph graph. The journal is its only memory."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypedDict, cast

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command
from langsmith import tracing_context  # pyright: ignore[reportUnknownVariableType]

from ...events.content import dump
from ...events.errors import CallError
from ...events.model import ActionChosen, ObservationMade, ThoughtFormed
from ..context import Context
from ..documents import nearest
from ..kinds import Thinking
from ..models.calls import Model
from ..models.conversation import Conversation, calls_in
from ..models.finish_reasons import build_answer_error, get_finish_status
from ..models.providers import Provider
from ..models.troubles import MalformedCall, Overflow
from ..narration import tell
from ..tools.catalog import spoken
from . import briefing
from .actions import Action, Observation, of_agent
from .window import LONGEST, Window, cut

_MARGIN = 64 << 10  # masked beyond a cut, since a secret may lie across it


def settings_of(ctx: Context) -> Thinking:
    return cast(Thinking, ctx.work.settings.agent(ctx.work.step.assigned.agent))


class _Run:
    def __init__(
        self, ctx: Context, provider: Provider, actions: list[Action], notes: list[str]
    ) -> None:
        self._work, self._own = ctx.work, settings_of(ctx)
        own, self._conversation = self._own, Conversation(ctx.work.writer.masker)
        self._window = window = Window(self._conversation, provider.context, len(ctx.chat.history))
        actions = actions + [of_agent(ctx, agent) for agent in own.agents]
        actions += briefing.brief(ctx, self._conversation, own.instructions, notes, window.room)
        self._offered = dict(zip(spoken([a.name for a in actions]), actions, strict=True))
        self._actions = {action.name: action for action in actions} | self._offered
        schemas = [
            {"name": name, "description": action.description, "parameters": action.schema}
            for name, action in self._offered.items()
        ]
        window.fixed = len(dump(schemas))
        functions = [{"type": "function", "function": schema} for schema in schemas]
        self._model = Model(ctx, ctx.work.model or own.model, provider, functions)
        self._round = 0
        self._calls: Sequence[Any] = ()
        self.answer: str | None = None

    def _tell(self, kind: Any, which: object, **fields: Any) -> None:
        tell(self._work, kind, [self._conversation.digest, which], round=self._round, **fields)

    async def _reply(self) -> AIMessage:
        if self._own.compaction:
            self._window.fit()
        overflows = 0
        while True:
            try:
                key = f"round {self._round}" + f", overflow {overflows}" * bool(overflows)
                terms: Any = {"instructions": self._own.instructions} if self._round == 1 else {}
                return await self._model.reply(self._conversation, key, **terms)
            except Overflow as error:
                overflows += 1
                if not (self._own.compaction and self._window.squeeze()):
                    raise CallError(f"The conversation does not fit the model. {error}") from None

    async def think(self) -> None:
        self._round, self._calls = self._round + 1, ()
        try:
            reply = await self._reply()
        except MalformedCall as error:
            return self._correct(f"Your tool call was malformed: {cut(str(error), 2_000)}")
        if self._own.compaction:
            self._window.measure(reply)
        self._calls, text = calls_in(reply), str(reply.text)
        status, has_text = get_finish_status(reply), bool(text.strip())
        if status == "complete" and has_text and not self._calls:
            self.answer = text
            return None
        if has_text:
            self._tell(ThoughtFormed, None, text=text)
        if status == "refused":
            raise build_answer_error(reply, status)
        if not self._calls:
            if status == "malformed":
                return self._correct("Your tool call was malformed, and did not run. Try again.")
            if status == "truncated" or has_text:
                raise build_answer_error(reply, status)
            return self._correct("Your reply was empty. Call a tool, or give your answer.")
        self._conversation.add(reply)
        self._check_rounds()  # before actions whose results no model would see

    def _check_rounds(self) -> None:
        if self._round >= self._own.rounds:
            raise CallError(f"It reached its round limit of {self._round} with no answer.")

    def _correct(self, complaint: str) -> None:
        self._check_rounds()
        self._conversation.add(HumanMessage(complaint), "a correction")

    async def act(self) -> None:
        doing = [self._do(number, call) for number, call in enumerate(self._calls, 1)]
        results = [await doing[0]] if len(doing) == 1 else await asyncio.gather(*doing)
        for message, identity in results:
            self._conversation.add(message, identity)

    async def _do(self, number: int, call: Any) -> tuple[ToolMessage, object]:
        action, masker = self._actions.get(call["name"]), self._work.writer.masker
        tool = action.name if action else masker.mask_text(call["name"])[:200]
        about = {"action": f"{self._round}.{number}", "tool": tool}
        self._tell(ActionChosen, number, **about, arguments=call["args"])
        if not action:
            hint = nearest(call["name"], self._offered)
            seen = Observation(f"Error: there is no tool '{tool}'. {hint}", failed=True)
        elif "error" in call:
            seen = Observation(f"Error: the arguments are not valid JSON: {call['error']}", True)
        else:
            seen = await action.observe(call["args"], f"round {self._round} call {number}")
        room = self._window.room if self._own.compaction else LONGEST
        text = cut(masker.veil(seen.text[: room + _MARGIN]), room, len(seen.text)) or "(no output)"
        identity = seen.failed or seen.text[:LONGEST]  # an error's words may change with a release
        shown = {"text": text, "failed": seen.failed, "views": seen.views or None}
        self._tell(ObservationMade, [number, identity], **about, **shown)
        status = "error" if seen.failed else "success"
        return ToolMessage(text, tool_call_id=call["id"], status=status), identity


class _State(TypedDict):
    run: _Run


async def _round(state: _State) -> Command[Any]:
    # In one node, the observations and the next call to the model share a commit.
    run = state["run"]
    await run.act()
    await run.think()
    return Command(goto="round" if run.answer is None else END)


_builder: Any = StateGraph(_State)
_graph = _builder.add_node("round", _round).add_edge(START, "round").compile()


async def solve(ctx: Context, actions: list[Action], notes: list[str]) -> str | None:
    """`notes` go in the system prompt."""
    own = settings_of(ctx)
    provider = await ctx.work.resources.providers.get(ctx.work.model or own.model)
    run = _Run(ctx, provider, actions, notes)
    with tracing_context(enabled=False):  # the user's tracing is for graphs of their own
        await _graph.ainvoke({"run": run}, {"recursion_limit": own.rounds + 1})
    return run.answer
