"""`with_structured_output` and `response_format`, on each provider's protocol."""

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel
from rig import chain
from scripted import PROVIDERS, call, scripted
from thinkers import thinking

METHODS = ("function_calling", "json_schema", "json_mode")


class Verdict(BaseModel):
    is_safe: bool
    reasons: list[Verdict] = []


def answer_as_requested(request):
    assert "is_safe" in request.text
    return call("Verdict", is_safe=False) if request.tools else '{"is_safe": false}'


async def run_agent(tmp_path, settings, agent):
    async with thinking(tmp_path, settings, agent=agent) as live:
        assert (await live.run(chain("agent")))["error"] is None


@pytest.mark.parametrize("api", PROVIDERS)
async def test_each_method_returns_the_requested_type(tmp_path, api):
    values, schema = [], {"type": "object", "properties": {"is_safe": {"type": "boolean"}}}

    async def agent(ctx):
        for method in METHODS:
            values.append(
                await ctx.model().with_structured_output(Verdict, method=method).ainvoke("Safe?")
            )
        reply = await ctx.model().bind(response_format=Verdict).ainvoke("Safe?")
        values.append(reply.additional_kwargs["parsed"])
        untitled = ctx.model().with_structured_output(schema, method="json_schema", strict=True)
        values.append(await untitled.ainvoke("Safe?"))

    async with scripted(answer_as_requested) as model:
        route = {"api": api} if api == "responses" else {}
        await run_agent(tmp_path, model.settings(api) | route, agent)
    assert values == [Verdict(is_safe=False)] * 4 + [{"is_safe": False}]
    assert [bool(request.tools) for request in model.requests] == [True] + [False] * 4
    assert all("#/$defs/Verdict" in request.text for request in model.requests[:4])


async def test_a_reply_of_another_format_raises(tmp_path):
    async def agent(ctx):
        schema = Verdict.model_json_schema()
        for runnable in (
            ctx.model().with_structured_output(Verdict),
            ctx.model().with_structured_output(schema, method="json_mode"),
            ctx.model().bind(response_format=Verdict),
        ):
            for model.script in (["No."], ['{"is_safe": true'], ['{"is_safe": []}']):
                with pytest.raises(OutputParserException):
                    await runnable.ainvoke("Safe?")
        parts = await ctx.model().with_structured_output(Verdict, include_raw=True).ainvoke("Safe?")
        assert (parts["parsed"], type(parts["parsing_error"])) == (None, OutputParserException)

    async with scripted() as model:
        await run_agent(tmp_path, model, agent)


async def test_each_method_has_the_journal_request_of_earlier_releases(tmp_path, monkeypatch):
    digests = []

    async def record_digest(self, conversation, key, body, options):
        digests.append((conversation.digest, options))
        raise LookupError

    async def agent(ctx):
        runnables = [BaseChatModel.with_structured_output(ctx.model(), Verdict)]
        runnables += [ctx.model().with_structured_output(Verdict, method=m) for m in METHODS]
        for runnable in runnables:
            with pytest.raises(LookupError):
                await runnable.ainvoke("Safe?")

    monkeypatch.setattr("missionlog.actors.models.calls.Model.reply", record_digest)
    async with scripted() as model:
        await run_agent(tmp_path, model, agent)
    assert digests == digests[:1] * 4
