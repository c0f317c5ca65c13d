"""What a model reads of a tool's result, and servers that list invalid tools."""

import base64
import json
import sys

import pytest
from missionlog.actors.tools.catalog import Tool
from missionlog.actors.tools.result_text import render_omitted_blocks, render_result
from missionlog.actors.tools.tool_list import remove_invalid_tools
from rig import chain
from scripted import call, scripted
from thinkers import thinking

INVALID_TOOLS = [
    {"name": "union", "inputSchema": {"anyOf": [{"type": "object"}]}},
    {"name": "array", "inputSchema": {"type": "array"}},
    {"name": "bare"},
    {"inputSchema": {"type": "object"}},
    None,
]
VALID_TOOL = {"name": "orders", "inputSchema": {}, "annotations": {"readOnlyHint": True}}
RESULT = {
    "content": [{"type": "text", "text": "Found 2 orders."}],
    "structuredContent": {"orders": ["A-17", "B-4"]},
}
SERVER = """
import json, sys
results = json.loads(sys.argv[1])
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result, error = results.get(request["method"]), {"code": -32601, "message": "Unknown"}
        outcome = {"result": result} if result else {"error": error}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


async def test_a_model_reads_structured_content_despite_invalid_tools(tmp_path):
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        },
        "tools/list": {"tools": [*INVALID_TOOLS, VALID_TOOL]},
        "tools/call": RESULT,
    }
    tools = {"shop": {"command": [sys.executable, "-c", SERVER, json.dumps(results)]}}
    async with (
        scripted([call("shop__orders"), "Done."]) as model,
        thinking(tmp_path, model, tools) as live,
    ):
        assert (await live.run(chain("chat")))["status"] == "completed"
        [server] = (await live.client.tool_health())["servers"]
    assert all(text in model.requests[1].results[0] for text in ("Found 2 orders.", "A-17"))
    assert (server["status"], server["tools"], len(server["warnings"])) == ("up", 1, 5)
    assert "'union'" in server["warnings"][0] and "inputSchema.type" in server["warnings"][0]


def test_invalid_tools_are_removed_in_the_latest_revision():
    page = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    page, warnings = remove_invalid_tools(page | {"tools": [VALID_TOOL, None]}, "2026-07-28")
    assert ([tool["name"] for tool in page["tools"]], len(warnings)) == (["orders"], 1)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"type": "resource", "resource": {"uri": "a://b", "text": "Hi"}}, "a://b]\nHi"),
        (
            {
                "type": "resource",
                "resource": {"uri": "a:", "blob": base64.b64encode(b"1,2").decode()},
            },
            "1,2",
        ),
        ({"type": "resource", "resource": {"uri": "a:", "blob": "/wD/"}}, "3 bytes, not shown"),
        ({"type": "resource_link", "uri": "a:", "name": "q3", "description": "Sales"}, "q3, Sales"),
        ({"type": "image", "mimeType": "image/png", "data": "AAAA"}, "You cannot see"),
    ],
)
def test_each_block_is_rendered(block, expected):
    result = {"content": [block], "structuredContent": {"a": 1}}
    assert expected in render_result(result) and expected in render_omitted_blocks(result)


@pytest.mark.parametrize(
    ("texts", "structured"),
    [(['{"a": 1}'], {"a": 1}), (["5"], {"result": 5}), (["a", "b"], {"result": ["a", "b"]})],
)
def test_structured_content_is_not_repeated(texts, structured):
    content = [{"type": "text", "text": text} for text in texts]
    assert render_result({"content": content, "structuredContent": structured}) == "\n".join(texts)


def test_a_tool_list_from_an_older_format_keeps_its_observations():
    assert not Tool("shop", "orders", "", {}, "read", False, ["model"], None).full_results
