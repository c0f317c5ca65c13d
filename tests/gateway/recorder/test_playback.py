"""`record --replay`, through a real recorder."""

import asyncio
import gzip
import os
import shutil
import ssl
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
import trustme
from aiohttp import web
from missionlog.actors.web import capture, packing
from missionlog.actors.web.tickets import Ticket
from missionlog.events.errors import LogError
from missionlog.events.masking import Masker
from missionlog.events.writer import Writer
from missionlog.gateway.recorder.playback import Playback
from missionlog.gateway.recorder.request_identity import identify_request
from missionlog.gateway.recorder.stored_messages import UnreplayableError
from missionlog.serve.server import reserved
from mitmproxy.http import Request
from upstream import ENCODERS, upstream
from wired import everything, exchanges, wired

SECRET = "dummy-Secret-0123456789"
SECRET_BODY = f'{{"access_token":   "{SECRET}"}}'.encode()


@pytest.fixture
async def scene(tmp_path):
    async with upstream() as server, wired(tmp_path) as live:
        yield live, server


@asynccontextmanager
async def record(live, replay=""):
    recording = await live.client.begin_recording("program", [], replay)
    async with httpx.AsyncClient(
        proxy=recording["environment"]["http_proxy"], verify=False
    ) as http:
        http.mission = recording["missionId"]
        yield http


async def observe(http, method, url, **options):
    """Return all that a program can see of an exchange, with the body still compressed."""
    head, body = None, b""
    http.cookies.clear()
    with suppress(httpx.TransportError):
        async with http.stream(method, url, **options) as response:
            head = response.status_code, response.headers.raw
            async for chunk in response.aiter_raw():
                body += chunk
            return head, body, "complete"
    return head, body, "interrupted"


async def test_a_program_sees_what_it_saw_live(scene):
    live, server = scene

    async def respond(request, _):
        headers = [("Set-Cookie", "a=1"), ("Link", "<a>"), ("Set-Cookie", "b=2"), ("Link", "")]
        headers += [("Content-Encoding", "gzip")]
        status = int(request.query["status"])
        return web.Response(body=gzip.compress(b"text" * 99), headers=headers, status=status)

    server.routes["fixed"], server.chunks = respond, [b"data: 1\n\n", b"data: 2\n\n"]
    with reserved("127.0.0.1", 0) as closed_port:
        requests = [
            *(("GET", f"{server.url}/fixed?status={status}", b"") for status in (200, 204, 304)),
            *((method, f"{server.url}/fixed?status=404", b"") for method in ("HEAD", "OPTIONS")),
            *(
                ("DELETE", f"{server.url}/echo?encoding={encoding}", body)
                for encoding in ENCODERS
                for body in (os.urandom(3_000), SECRET_BODY)
            ),
            *(("GET", f"{server.url}/{name}", b"") for name in ("stream", "broken", "drop")),
            ("POST", f"{server.url}/broken", b""),
            ("GET", f"http://127.0.0.1:{closed_port}/", b""),
        ]
        async with record(live) as http:
            expected = [await observe(http, *line, content=body) for *line, body in requests]
    request_count = len(server.received)
    async with record(live, http.mission) as http:
        for (*line, body), live_result in reversed(list(zip(requests, expected, strict=True))):
            assert await observe(http, *line, content=body) == live_result, line
    assert len(server.received) == request_count
    assert all(exchange["replayed"] for exchange in await exchanges(live, http.mission))
    stored = await everything(live)
    assert SECRET.encode() not in stored and expected[6][1] not in stored


async def test_each_request_gets_its_own_response_or_an_error(scene):
    live, server = scene

    async def count(*_):
        return web.Response(text=str(len(server.received)))

    def build_requests(name):
        return [
            {"files": {"file": ("a.bin", name.encode())}},
            {"json": {"password": f"dummy-{name}-1234"}},
            {"params": {"api_key": f"dummy-{name}-5678"}},
            {"headers": {"Authorization": f"Bearer dummy-{name}-9012"}},
            {"headers": {"Range": name}},
        ]

    server.routes["count"], url = count, f"{server.url}/count"
    requests = [*build_requests("alice"), *build_requests("bob")]
    async with record(live) as http:
        expected = [(await http.post(url, **options)).text for options in requests]
    async with record(live, http.mission) as http:
        components = ("body", "body", "query", "header authorization", "header range")
        for options, component in zip(build_requests("carol"), components, strict=True):
            response = await http.post(url, **options)
            assert (response.status_code, component in response.text) == (502, True), response.text
        actual = [(await http.post(url, **options)).text for options in reversed(requests)]
        assert actual[::-1] == expected
        assert "has been used" in (await http.post(url, **requests[0])).text


async def test_a_replay_needs_no_real_api_key(scene):
    live, server = scene

    async def send_request(http, key):
        headers = {"Authorization": f"Bearer {key}"}
        return await http.get(f"{server.url}/fixed", headers=headers)

    async def respond(*_):
        return web.Response(text="recorded")

    server.routes["fixed"] = respond
    async with record(live) as http:
        await send_request(http, "dummy-real-key-1234")
    live.scribe._log.vault.forget([http.mission])
    async with record(live, http.mission) as http:
        assert (await send_request(http, "unset")).text == "recorded"


async def test_a_cut_body_or_a_lost_secret_is_an_error(scene, monkeypatch):
    live, server = scene
    monkeypatch.setattr(capture, "LIMIT", 1_000)

    async def respond(request, _):
        return web.Response(body=SECRET_BODY if request.query else b"x" * 2_000)

    server.routes["fixed"] = respond
    cases = [
        ("fixed", b"", "stored cut"),
        ("fixed", b"", "has been used"),
        ("echo", b"x" * 2_000, "stored cut"),
        ("fixed?secret=", b"", "not in secrets.sqlite"),
        ("login", SECRET_BODY, "not in secrets.sqlite"),
    ]
    async with record(live) as http:
        for path, body, _ in cases[1:]:
            await observe(http, "POST", f"{server.url}/{path}", content=body)
    live.scribe._log.vault.forget([http.mission])
    async with record(live, http.mission) as http:
        for path, body, reason in cases:
            response = await http.post(f"{server.url}/{path}", content=body)
            assert (response.status_code, reason in response.text) == (502, True), response.text


async def test_a_body_without_its_compressed_form_is_compressed_again(scene, monkeypatch):
    live, server = scene
    monkeypatch.setattr(packing, "_MAX_PRIVATE_BYTES", 0)
    mission = ""
    for _ in ("live", "replay"):
        async with record(live, mission) as http:
            mission = http.mission
            for encoding in ENCODERS:
                response = await http.put(f"{server.url}/?encoding={encoding}", content=SECRET_BODY)
                assert response.content == SECRET_BODY
                assert response.headers["content-encoding"] == encoding


def build_upload(*files):
    return {"files": [(name, (f"{name}.json", content)) for name, content in files]}


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ({"content": '{"a": 1.50, "b": "\\u00e9"}'}, {"content": '{"b":"é","a":1.5}'}, True),
        ({"json": [1, 2]}, {"json": [2, 1]}, False),
        ({"json": [1]}, {"json": [True]}, False),
        ({"json": {}}, {"json": []}, False),
        ({"content": "[0.10000000000000000001]"}, {"content": "[0.1]"}, False),
        ({"content": '{"a": 1, "a": 2}'}, {"content": '{"a": 2}'}, False),
        ({"data": {"a": "1", "b": "2"}}, {"data": {"b": "2", "a": "1"}}, True),
        ({"data": {"a": ["1", "2"]}}, {"data": {"a": ["2", "1"]}}, False),
        ({"params": {"a": "1", "b": "2"}}, {"params": {"b": "2", "a": "1"}}, True),
        (build_upload(("a", b"1"), ("b", b"2")), build_upload(("b", b"2"), ("a", b"1")), True),
        (build_upload(("a", b"1"), ("b", b"2")), build_upload(("a", b"2"), ("b", b"1")), False),
        (build_upload(("a", b"1\n2")), build_upload(("a", b"1\r\n2")), False),
        (build_upload(("a", b"[1]")), build_upload(("a", b"[ 1]")), False),
        ({"files": {"a": ("x.txt", b"")}}, {"files": {"a": ("y.txt", b"")}}, False),
        ({"headers": {"Idempotency-Key": "1"}}, {"headers": {"X-Request-Id": "2"}}, True),
        ({"headers": {"X-Tenant": "1"}}, {"headers": {"X-Tenant": "2"}}, False),
    ],
)
def test_requests_are_compared_by_content(first, second, is_equal):
    requests = [
        httpx.Request("POST", "http://localhost/", **options) for options in (first, second)
    ]
    one, other = (identify_request("POST", str(r.url), r.headers.raw, r.read()) for r in requests)
    assert (not one.list_differences(other)) == is_equal


async def test_a_recording_that_could_not_be_read_is_read_again():
    errors = [LogError("The log is unavailable.")]

    async def submit(request):
        if errors:
            raise errors.pop()
        return []

    writer = Writer("new", submit, Masker(bytes(32)))
    ticket = Ticket("agent", mission="new", replay="old")
    playback, request = Playback(), Request.make("GET", "http://localhost/")
    for expected in (LogError, UnreplayableError):
        with pytest.raises(expected):
            await playback.find_outcome(writer, ticket, request, capture.Capture())


@pytest.mark.skipif(not shutil.which("curl"), reason="It needs curl.")
async def test_curl_sees_the_same_responses_over_http2(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with upstream(tls) as server, wired(tmp_path) as live:
        mission, runs = "", []
        for _ in ("live", "replay"):
            recording = await live.client.begin_recording("curl", [], mission)
            mission, results = recording["missionId"], []
            for path, *options in (["?encoding=gzip", "-d", "a=1"], ["", "-I"], ["broken"]):
                process = await asyncio.create_subprocess_exec(
                    *(shutil.which("curl"), "-si", "--http2", *options, f"{server.url}/{path}"),
                    env=recording["environment"],
                    stdout=asyncio.subprocess.PIPE,
                )
                output, _ = await process.communicate()
                results.append(process.returncode or output)
            runs.append(results)
    assert runs[0] == runs[1] and len(server.received) == 3
    assert b"HTTP/2 200" in runs[1][0] and isinstance(runs[1][2], int)
