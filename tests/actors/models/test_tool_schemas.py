"""Each provider gets schemas that follow its rules and accept what the declared ones accept."""

import json
import re

import pytest
from jsonschema import Draft202012Validator
from missionlog.actors.documents import Document
from missionlog.actors.models.tool_declarations import DISPATCHER_NAME
from missionlog.actors.models.tool_schemas import convert_schema
from missionlog.actors.tools.kinds import BUILT_IN
from missionlog.actors.tools.schemas import schema_of
from rig import chain, contents
from scripted import PROVIDERS, call, refusal, scripted
from thinkers import thinking

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def build_object(**properties):
    return {"type": "object", "properties": properties}


NODE = build_object(value=INTEGER, children={"type": "array", "items": {"$ref": "#/definitions/N"}})
CAT = build_object(kind={"const": "cat"}, lives=INTEGER) | {"required": ["kind", "lives"]}
DOG = build_object(kind={"const": "dog"}) | {"required": ["kind"]}
# A declared schema, arguments that it accepts, and arguments that it rejects
CASES = {
    "integer_enum": (build_object(a={"enum": [1, 2]}), {"a": 1}, {"a": "1"}),
    "map": (build_object(a={"additionalProperties": INTEGER}), {"a": {"b": 1}}, {"a": {"b": ""}}),
    "no_items": (build_object(a={"type": ["array", "null"]}), {"a": [1, ""]}, {"a": 1}),
    "tuple": (build_object(a={"type": "array", "items": [TEXT]}), {"a": ["", 1]}, {"a": [1]}),
    "nested_union": (build_object(a={"oneOf": [CAT, DOG]}), {"a": {"kind": "dog"}}, {"a": "dog"}),
    "root_union": ({"oneOf": [CAT, DOG]}, {"kind": "dog"}, {"kind": "cow"}),
    "root_all": ({"allOf": [DOG, build_object(a=TEXT)]}, {"kind": "dog"}, {"kind": "dog", "a": 1}),
    "pointer": (build_object(a=TEXT, b={"$ref": "#/properties/a"}), {"b": ""}, {"b": 1}),
    "dangling": (build_object(a={"$ref": "#/$defs/Count"}, b=TEXT), {"a": 1}, {"b": 1}),
    "self": (build_object(a={"$ref": "#", "description": "Inner"}), {"a": {}}, {"a": {"a": 1}}),
    "recursive": (
        {"$ref": "#/definitions/N", "definitions": {"N": NODE}},
        {"children": [{"children": [{"value": 1}]}]},
        {"children": [{"children": [{"value": ""}]}]},
    ),
    "draft_4": (
        build_object(a={"type": "int", "minimum": 0, "exclusiveMinimum": True, "required": True}),
        {"a": 1},
        {"a": 0},
    ),
    "openapi": (build_object(a=TEXT | {"nullable": True}), {"a": None}, {"a": 1}),
    "invalid": (
        build_object(a={"pattern": "(", "description": None, "multipleOf": "2"}, b=True, c=False)
        | {"required": ["d"]},
        {"a": "", "b": 1, "d": 1},
        {"c": 1, "d": 1},
    ),
}


def iterate_nodes(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from iterate_nodes(child)


def check_provider_rules(api, schema):
    """The rules that providers document or that their errors report."""
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and "properties" in schema
    assert not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not", "$ref"}
    for node in iterate_nodes(schema):
        assert node.get("type") != "array" or "items" in node
        assert "$ref" not in node or node["$ref"].removeprefix("#/$defs/") in schema["$defs"]
        if api == "gemini":
            assert "const" not in node and ("$ref" not in node or len(node) == 1)
            assert set(node.get("required", ())) <= node.get("properties", {}).keys()
    if api == "messages":
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in schema["properties"])


def get_sent_schemas(request):
    tools = request.body["tools"]
    tools = tools[0]["functionDeclarations"] if request.api == "gemini" else tools
    assert len(tools) <= 128 or request.api == "messages"
    schemas = {}
    for tool in tools:
        function = tool.get("function", tool)
        [key] = [key for key in function if key.startswith(("parameters", "input_schema"))]
        check_provider_rules(request.api, function[key])
        schemas[function["name"]] = function[key]
    return schemas


@pytest.mark.parametrize("api", PROVIDERS)
async def test_built_in_and_unusual_schemas_follow_each_providers_rules(tmp_path, api):
    from langchain_core.tools import StructuredTool

    async def agent(ctx):
        tools = [
            StructuredTool(name=name, description=name, args_schema=case[0])
            for name, case in CASES.items()
        ]
        return (await ctx.model().bind_tools(tools).ainvoke("Go")).text

    servers = {name: {"builtin": name} for name in BUILT_IN}
    servers["docsearch"] |= {"path": str(tmp_path), "ranking": "keywords"}
    servers["cloudhawk"]["url"] = "http://127.0.0.1:1/spider"  # listing sends no request
    async with (
        scripted() as model,
        thinking(tmp_path, model.settings(api), servers, agent=agent) as live,
    ):
        for name in ("chat", "code", "agent"):
            assert contents(await live.run(chain(name))) == {name: "Done."}
    built_in, _, unusual = map(get_sent_schemas, model.requests)
    assert {name.partition("__")[0] for name in built_in} == set(BUILT_IN)
    assert "unavailable" not in json.dumps(built_in)
    for name, (_, accepted, rejected) in CASES.items():
        validator = Draft202012Validator(unusual[name])
        assert (validator.is_valid(accepted), validator.is_valid(rejected)) == (True, False), name


def test_a_root_union_is_stated_in_the_description():
    description = convert_schema({"oneOf": [CAT, DOG]}, "openai")["description"]
    assert json.loads(description.partition(": ")[2]) == {"oneOf": [CAT, DOG]}


def test_references_that_multiply_are_not_inlined():
    levels = {
        f"L{n}": build_object(**{key: {"$ref": f"#/$defs/L{n + 1}"} for key in "ab"})
        for n in range(40)
    }
    schema = {"$ref": "#/$defs/L0", "$defs": levels | {"L40": TEXT}}
    assert len(json.dumps(convert_schema(schema, "openai"))) < 10_000


class Leaf(Document):
    size: int


class Tree(Document):
    label: Leaf | str
    by_name: dict[str, Leaf] | None = None
    parent: Tree | None = None


def test_the_schema_of_a_document_keeps_nested_and_recursive_types():
    validator = Draft202012Validator(schema_of(Tree))
    assert validator.is_valid({"label": "", "parent": {"label": {"size": 1}}})
    assert not validator.is_valid({"label": "", "parent": {"label": "", "by_name": {"a": {}}}})


@pytest.mark.parametrize("api", PROVIDERS)
async def test_a_tool_that_cannot_be_declared_is_still_callable(tmp_path, api):
    async def agent(ctx):
        tools = [{"name": f"tool{n}", "parameters": build_object(a=TEXT)} for n in range(140)]
        tools.append({"name": "query", "parameters": build_object(**{"$filter": TEXT})})
        bound = ctx.model().bind_tools(tools)
        reply = await bound.ainvoke("Go")
        [made] = reply.tool_calls
        result = {"role": "tool", "content": "Found", "tool_call_id": made["id"]}
        await bound.ainvoke(["Go", reply, result])
        return [made["name"], made["args"]]

    script = [call(DISPATCHER_NAME, name="query", arguments={"$filter": "a"}), "Done."]
    async with (
        scripted(script) as model,
        thinking(tmp_path, model.settings(api), agent=agent) as live,
    ):
        output = contents(await live.run(chain("agent")))["agent"]
    assert json.loads(output) == ["query", {"$filter": "a"}]
    assert "$filter" in json.dumps(get_sent_schemas(model.requests[0])[DISPATCHER_NAME])
    assert all(f"tool{n}" in model.requests[0].text for n in range(140))
    assert model.requests[1].text.count(DISPATCHER_NAME) >= 2


async def test_a_schema_that_the_provider_rejects_does_not_disable_the_agent(tmp_path):
    error = {"message": "Invalid schema for function 'x'", "code": "invalid_function_parameters"}
    script = [call(DISPATCHER_NAME, name="samples__add", arguments={"a": 1, "b": 2}), "Done."]
    async with scripted(script) as model, thinking(tmp_path, model) as live:
        model.first = [refusal(400, {"error": error})]
        assert contents(await live.run(chain("chat"))) == {"chat": "Done."}
    assert (model.requests[-1].tools, model.requests[-1].results) == ([DISPATCHER_NAME], ["3"])
