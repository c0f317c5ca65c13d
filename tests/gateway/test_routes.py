"""The routes: the Hub API's shapes, launching, the event stream, bad input and the guard."""

import asyncio
import json
import re

import httpx
import pytest
from missionlog.events import log
from missionlog.gateway.app import build
from missionlog.gateway.operations import Operations
from rig import TOKEN, chain, contents, edges, rig


@pytest.fixture
async def live(tmp_path):
    async def a(ctx):
        return ctx.mission

    async def slow(ctx):
        await asyncio.Future()

    async with rig(tmp_path, a=a, b=lambda ctx: ctx.inputs["a"] + "!", slow=slow) as running:
        yield running


async def test_the_hub_api(live):
    client, text = live.client, "요약해 줘 " * 30
    registered = await client.register(chain("a", "b", text=text))
    mission = registered["missionId"]
    assert registered == {"missionId": mission, "status": "registered"}
    status = await client.status(mission)
    assert (status["current_agent"], status["results"]) == ("start", {})
    assert await client.run(mission) == {"missionId": mission, "status": "running"}
    assert (await live.http.post(f"/api/mission/{mission}/run")).status_code == 409

    assert contents(await live.rest(mission)) == {"a": text, "b": text + "!"}
    located = (await client.status(mission))["results"]["b"]
    assert located.keys() == {"status", "message", "result_path", "timestamp"}
    result = (await live.http.get(located["result_path"])).json()
    assert (result["agent"], result["status"], result["content"]) == ("b", "success", text + "!")
    missing = await live.http.get(f"/api/mission/{mission}/results/c")
    assert (missing.status_code, missing.json()) == (404, {"detail": "No results from agent c"})

    newer = (await client.register(chain("a")))["missionId"]
    listing = await client.missions(limit=1)
    assert (listing["total"], listing["missions"][0]["missionId"]) == (2, newer)
    [listed] = (await client.missions("completed"))["missions"]
    assert (listed["mission"], listed["agent_count"]) == (text[:100] + "...", 2)

    history = await client.history(mission)
    assert history["workflow"][0] == {"from_node": "start", "to_node": "a"}
    assert json.loads(history["mission"]["workflow"]) == chain("a", "b")["workflow"]
    assert [one["agent_name"] for one in history["agent_executions"]] == ["a", "b"]
    assert len(history["logs"]) == 7
    graph = (await client.graph(mission))["mermaid"]
    assert graph.split() == ["graph", "TD", "start", "-->", "a", "a", "-->", "b", "b", "-->", "end"]
    stats = await client.stats()
    assert (stats["overall"]["total_missions"], stats["overall"]["completed"]) == (2, 1)
    assert [(one["agent_name"], one["successful"]) for one in stats["by_agent"]] == [
        ("a", 1),
        ("b", 1),
    ]


async def test_the_report_keeps_text_as_text(live):
    text = "```\n# Not a heading\n<script>"
    report = (await live.client.report((await live.run(chain("a", text=text)))["missionId"]))[
        "content"
    ]
    assert report.count(f"````text\n{text}\n````") == 2
    assert "```mermaid" in report and re.search(r"\| a \| 1 \| a \| success \|.* s \|", report)


@pytest.mark.parametrize("route", ["status", "results", "history", "graph", "report", "events"])
async def test_an_unknown_mission(live, route):
    answer = await live.http.get(f"/api/mission/nothing/{route}")
    assert (answer.status_code, answer.json()) == (404, {"detail": "Mission not found"})


async def test_an_idempotency_key_starts_one_mission(live):
    bodies = await asyncio.gather(*(live.client.launch(chain("a"), 60, "키") for _ in range(5)))
    await live.client.missions()
    live.restart_scribe()
    assert [*bodies, await live.client.launch(chain("a"), 60, "키")] == [bodies[0]] * 6
    headers = {"Idempotency-Key": "키".encode()}
    other = await live.http.post("/api/missions", json=chain("a", text="other"), headers=headers)
    assert (other.status_code, (await live.client.missions())["total"]) == (409, 1)


async def test_wait_ends_when_its_time_is_up(live):
    assert (await live.client.launch(chain("slow"), wait=0.05))["status"] == "running"


async def test_events_are_paged_and_the_stream_resumes(live):
    mission = (await live.run(chain("a", "b")))["missionId"]
    page = (await live.client.events(mission, after=2, limit=3))["events"]
    assert [(event["seq"], event["step"], event["cause"]) for event in page] == [
        (3, "a", 2),
        (4, "a", 3),
        (5, "b", 4),
    ]
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "5"}
    stream = await live.http.get(f"/api/mission/{mission}/events", headers=headers)
    assert re.findall(r"^id: (\d+)", stream.text, re.M) == ["6", "7"]


def flow(*pairs):
    return json.dumps({"mission": "", "workflow": edges(*pairs)})


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (flow("start>slo", "slo>end"), 400, "Unknown agent 'slo'. Did you mean 'slow'?"),
        (flow("a>end"), 400, "must have a 'start' node"),
        (flow("start>a"), 400, "must have an 'end' node"),
        (flow("start>a", "a>end", "b>end"), 400, "'b' cannot be reached"),
        (flow("start>a", "a>b", "b>a", "b>end"), 400, "contains a cycle"),
        (flow("start>a", ("a>end", {"max_visit": 2})), 422, "Did you mean 'max_visits'?"),
        (json.dumps(chain(*(f"s{n}" for n in range(1001)))), 422, "over 1,000 steps"),
        (json.dumps(chain("a", files=[{"name": "../x", "base64": ""}])), 422, "no file name"),
        (json.dumps(chain("a", text="\ud800")), 422, "mission"),
        ('{"mission": "a", "mission": "b"}', 422, "given twice"),
        ('{"mission": ', 422, "not valid JSON"),
        ("[]", 422, "expected keys with values"),
        ("[" * 100_000, 422, "nested too deeply"),
        (" " * (65 << 20), 413, "64 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_bad_input_gets_one_message_and_stores_nothing(live, body, status, words):
    answer = await live.http.post("/api/missions", content=body)
    assert answer.status_code == status and words in answer.text
    assert (await live.client.missions())["total"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["json", "yaml"])
async def test_korean_a_byte_order_mark_and_windows_line_ends(live, kind, encoding):
    text = json.dumps(chain("a", text="안녕\n"), ensure_ascii=False, indent=1)
    if kind == "yaml":
        text = "mission: |\n  안녕\nworkflow:\n- {from: start, to: a}\n- {from: a, to: end}\n"
    body = text.replace("\n", "\r\n").encode(encoding)
    headers = {"Content-Type": f"application/{kind}"}
    answer = await live.http.post("/api/missions?wait=60", content=body, headers=headers)
    assert contents(answer.json()) == {"a": "안녕\n"}


async def test_too_many_missions_in_flight(live, monkeypatch):
    monkeypatch.setattr(log, "MAX_LIVE_MISSIONS", 1)
    await live.begin(chain("slow"))
    answer = await live.http.post("/api/missions", json=chain("a"))
    assert (answer.status_code, answer.headers["Retry-After"]) == (429, "5")
    assert (await live.client.missions())["total"] == 1


@pytest.mark.parametrize(
    ("token", "path", "headers", "status"),
    [
        (TOKEN, "/health", {}, 200),
        (TOKEN, "/api/missions", {}, 401),
        (TOKEN, "/api/missions", {"Authorization": "Bearer wrong"}, 401),
        (TOKEN, "/openapi.json", {}, 401),
        (None, "/api/missions", {}, 200),
        (None, "/api/missions", {"Origin": "http://localhost"}, 200),
        (None, "/api/missions", {"Origin": "http://other.example"}, 403),
        (None, "/api/missions", {"Host": "other.example"}, 403),
    ],
)
async def test_the_guard(live, token, path, headers, status):
    await live.client.missions()
    transport = httpx.ASGITransport(build(Operations(live.settings, live.link), token))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        assert (await http.get(path, headers=headers)).status_code == status


@pytest.mark.parametrize("page", ["/docs", "/redoc"])
async def test_the_api_pages_load_nothing_from_outside(live, page):
    html = (await live.http.get(page, auth=("admin", TOKEN))).text
    links = re.findall(r'(?:src|href)="([^"]+)"', html)
    assert links and all(link.startswith("/") and not link.startswith("//") for link in links)
    assert {(await live.http.get(link)).status_code for link in [*links, "/openapi.json"]} == {200}
