"""The recorder between a real client and a real server."""

import asyncio
import base64
import gzip
import json
import os
import ssl
from contextlib import suppress

import aiohttp
import httpx
import pytest
import trustme
from missionlog.actors import link
from missionlog.actors.web import capture
from missionlog.serve import traffic
from mitmproxy.io import read_flows_from_paths
from rig import chain
from upstream import ENCODERS, chat_stream, upstream
from wired import caller, everything, exchanges, proxy_of, wired


@pytest.fixture
async def scene(tmp_path):
    async with upstream() as server, wired(tmp_path) as live, caller(live) as http:
        yield live, server, http


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("body", ["안녕".encode(), os.urandom(300_000)], ids=["text", "binary"])
async def test_bodies_pass_unchanged_and_are_stored_decoded(scene, encoding, body):
    live, server, http = scene
    answer = await http.put(f"{server.url}/echo?encoding={encoding}", content=body)
    [(request, received)] = server.received
    assert answer.content == received == body
    assert not [name for name in request.headers if name.lower().startswith(("proxy", "mission"))]
    [one] = await exchanges(live, http.mission)
    assert (one["from"], one["to"], one["status"]) == ("tester", server.url[7:], 200)
    for side in (one["request"], one["response"]):
        assert (side["body"].encode() if side["body"] else base64.b64decode(side["base64"])) == body


async def test_a_body_past_the_limit_passes_whole_and_is_marked_cut(scene, monkeypatch):
    live, server, http = scene
    monkeypatch.setattr(capture, "LIMIT", 100_000)
    for encoding in ENCODERS:
        answer = await http.post(f"{server.url}/echo?encoding={encoding}", content=b"x" * 3_000_000)
        assert len(answer.content) == 3_000_000
    for one in await exchanges(live, http.mission):
        sides = one["request"], one["response"]
        assert [(side["cut"], len(side["body"])) for side in sides] == [(True, 100_000)] * 2


async def test_it_is_no_open_proxy(scene):
    live, server, _ = scene
    _, proxy = await proxy_of(live)
    for address in (f"http://{proxy.partition('@')[2]}", proxy.replace("@", "0@")):
        async with httpx.AsyncClient(proxy=address) as http:
            assert (await http.get(server.url)).status_code == 407
            with pytest.raises(httpx.ProxyError, match="407"):
                await http.get(server.url.replace("http", "https"))
    assert not server.received


async def test_with_the_log_down_a_request_is_refused(scene, monkeypatch):
    live, server, http = scene
    monkeypatch.setattr(link, "PATIENCE", 0.2)
    live.crash()
    answer = await http.post(server.url)
    assert (answer.status_code, server.received) == (503, [])
    live.restart_scribe()


@pytest.mark.parametrize("route", ["v1/chat/completions", "echo"])
async def test_the_end_of_a_response_waits_for_its_commit(scene, monkeypatch, route):
    live, server, http = scene
    log = type(live.scribe._log)
    commit, refused, seen = log.commit, asyncio.Event(), bytearray()

    def refuse_the_end(self):
        if any(row.type == "ExchangeEnded" for row in self._rows):
            refused.set()
            raise OSError("No space left on device")
        return commit(self)

    async def read():
        async with http.stream("POST", f"{server.url}/{route}", content=b"[DONE]") as answer:
            async for chunk in answer.aiter_bytes():
                seen.extend(chunk)

    with monkeypatch.context() as patch:
        patch.setattr(log, "commit", refuse_the_end)
        reading = asyncio.create_task(read())
        await refused.wait()
        await asyncio.wait([reading], timeout=0.2)
        assert b"[DONE]" not in seen and (route == "echo" or b" there" in seen)
    await reading
    assert b"[DONE]" in seen


async def test_a_stream_passes_live_and_a_cancelled_one_keeps_what_came(scene):
    live, server, http = scene
    server.chunks = [b"data: first\n\n", None]
    for method in ("POST", "GET"):
        async with http.stream(method, f"{server.url}/stream") as answer:
            assert await anext(answer.aiter_bytes()) == b"data: first\n\n"
    ends = 0
    async for event in live.client_on_port.follow(http.mission):
        if (ends := ends + (event["type"] == "ExchangeEnded")) == 2:
            break
    for one in await exchanges(live, http.mission):
        assert (one["status"], one["response"]["body"]) == (200, "data: first\n\n") and one["error"]


async def test_a_server_that_breaks_off_is_not_turned_into_an_answer(scene):
    live, server, http = scene
    server.chunks = [b"part"]
    for route in ("drop", "broken"):
        with pytest.raises(httpx.TransportError):
            await http.post(f"{server.url}/{route}")
    dropped, broken = await exchanges(live, http.mission)
    assert (dropped["response"], broken["response"]["body"]) == (None, "part")
    assert dropped["error"] and broken["error"]


async def test_a_models_last_event_arrives_though_its_server_lingers(scene):
    live, server, http = scene
    server.chunks.append(None)
    for _ in range(2):
        assert (await http.post(f"{server.url}/v1/chat/completions")).text.endswith("[DONE]\n\n")
    recorded = await exchanges(live, http.mission)
    assert [(one["error"], one["model"]["text"]) for one in recorded] == [(None, "Hello there")] * 2


async def test_early_hints_and_trailers(scene):
    live, _, http = scene

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\n")
        writer.write(b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 1\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        answer = await http.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    [one] = await exchanges(live, http.mission)
    assert (answer.text, one["status"], one["response"]["body"]) == ("ok", 200, "ok")


async def test_websocket_messages(scene, tmp_path):
    live, server, _ = scene
    mission, proxy = await proxy_of(live)
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{server.url}/socket", proxy=proxy) as socket,
    ):
        await socket.send_str("안녕")
        assert await socket.receive_str() == "안녕"
        await socket.send_bytes(b"\xff")
        assert await socket.receive_bytes() == b"\xff"
    [one] = await exchanges(live, mission)
    told = [(message["from_client"], message["body"]) for message in one["messages"]]
    assert told == [(True, "안녕"), (False, "안녕"), (True, None), (False, None)]
    await traffic.export(live.client, mission, None, tmp_path / "flows")
    [flow] = read_flows_from_paths([str(tmp_path / "flows")])
    assert flow.websocket.messages[-1].content == b"\xff"


def tls_of(ca, *names):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert(*names).configure_cert(context)
    return context


@pytest.fixture
def ca(tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "company.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    return authority


@pytest.mark.parametrize("fault", ["", "unknown authority", "wrong name"])
async def test_https_is_recorded_and_certificates_are_checked(tmp_path, ca, fault):
    issuer = trustme.CA() if fault == "unknown authority" else ca
    tls = tls_of(issuer, "other.example" if fault == "wrong name" else "127.0.0.1")

    async def agent(ctx):
        return (await ctx.http.post(server.url, content="own", headers={"Host": "127.0.0.1"})).text

    async with upstream(tls) as server, wired(tmp_path, agent=agent) as live, caller(live) as http:
        answer = await http.post(server.url, content="inside")
        [one] = await exchanges(live, http.mission)
        body = await live.run(chain("agent"))
    if fault:
        assert (answer.status_code, server.received, body["in_doubt"]) == (502, [], 0)
        assert "ertificate" in one["error"] and "ertificate" in body["error"]
    else:
        assert (answer.text, one["url"], one["response"]["body"]) == (
            "inside",
            server.url + "/",
            "inside",
        )
        assert body["results"]["agent"]["content"] == "own"


async def test_a_company_proxy(tmp_path, ca, monkeypatch):
    seen = []

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def company(reader, writer):
        """Sends every name to the test's own servers."""
        seen.append(head := await reader.readuntil(b"\r\n\r\n"))
        tunnel = head.startswith(b"CONNECT")
        port = httpx.URL((secure if tunnel else plain).url).port
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if tunnel else far_writer.write(head)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    proxy = await asyncio.start_server(company, "127.0.0.1")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    async with (
        upstream() as plain,
        upstream(tls_of(ca, "shop.invalid")) as secure,
        wired(tmp_path) as live,
        caller(live) as http,
    ):
        urls = ["http://shop.invalid/a", "https://shop.invalid/b", f"{plain.url}/local"]
        assert [(await http.post(url, content="x")).text for url in urls] == ["x"] * 3
        assert [one["url"] for one in await exchanges(live, http.mission)] == urls
        credential = base64.b64encode(b"me:p@ss")
        assert credential not in await everything(live)
    proxy.close()
    assert [head.split()[:2] for head in seen] == [
        [b"POST", b"http://shop.invalid/a"],
        [b"CONNECT", b"shop.invalid:443"],
    ]
    assert all(credential in head for head in seen)


async def test_planted_secrets_reach_the_server_but_no_log_or_export(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", known := "PLANTED-in-the-environment")
    monkeypatch.setenv("OTHER_TOKEN", "a/PLANTED6")
    pem = "-----BEGIN PRIVATE KEY-----\nPLANTED1\n-----END PRIVATE KEY-----"
    headers = {"Authorization": "Bearer PLANTED-bearer", "Cookie": "s=PLANTED-cookie-value; a=b"}
    fields = {"note": "PLANTED-bearer PLANTED-cookie-value", "pem": pem, "max_tokens": 5}
    fields |= {"password": "PLANTED2", "inner": json.dumps({"api_key": "PLANTED3"}), "env": known}

    async def agent(ctx):
        token = await ctx.call("login", lambda: {"access_token": "PLANTED-by-a-call"})
        await ctx.http.post(f"{server.url}/{token['access_token']}", headers=headers, json=fields)

    async with upstream() as server, wired(tmp_path, agent=agent) as live, caller(live) as http:
        query = {"key": "PLANTED-in-the-query", "encoding": "br", "cookie": f"id={known}"}
        body, zipped = gzip.compress(json.dumps(fields).encode()), {"Content-Encoding": "gzip"}
        answer = await http.post(server.url, params=query, headers=headers | zipped, content=body)
        assert answer.json() == fields
        await http.post(server.url, content="password=a*!PLANTED4", auth=("me", "PLANTED-basic"))
        await http.post(server.url, data={"secret": "PLANTED5"}, files={"f": b"PLANTED-basic"})
        server.chunks = [known[:9].encode(), known[9:].encode()]
        assert (await http.post(f"{server.url}/stream")).text == known
        escaped = rb'{"x": "a\/PLANTED6", "api_key": ["PLANTED7"]}'
        await http.post(server.url, content=escaped, headers={"X-Auth-Key": "PLANTED8"})
        server.chunks = chat_stream(["It is PLAN", "TED-in-the", "", "-environment."])
        await http.get(f"{server.url}/stream")
        await http.post(f"{server.url}/v1/chat/completions", json={"messages": []})
        said = (await exchanges(live, http.mission))[-1]["model"]["text"]
        assert said.startswith("It is [secret:") and said.endswith("].")
        ended = await live.run(chain("agent"))
        assert ended["status"] == "completed"
        stored = await everything(live)
        for mission in (http.mission, ended["missionId"]):
            await traffic.export(
                live.client, mission, har := tmp_path / "har", flows := tmp_path / "flows"
            )
            stored += har.read_bytes() + flows.read_bytes()
            assert json.loads(har.read_text())["log"]["entries"][0]["request"]["method"] == "POST"
    assert b"max_tokens" in stored
    assert b"PLAN" not in stored and b"TED-in" not in stored
    assert server.received[0][0].headers["Authorization"] == headers["Authorization"]


async def test_interleaved_conversations_cost_only_what_is_new(scene):
    live, server, http = scene
    server.statuses, histories, sent = [204] * 120, [[] for _ in range(4)], []
    for _ in range(30):
        for history in histories:
            history.append(os.urandom(1000).hex())
            sent.append(json.dumps({"messages": history, "tools": "the same"}))
            await http.post(server.url, content=sent[-1])
    live.restart_scribe()
    pages = live.client.traffic_pages(http.mission)
    assert [one["request"]["body"] async for page in pages for one in page] == sent
    page = await live.client.traffic(http.mission, limit=119)
    [last] = (await live.client.traffic(http.mission, page["next"]))["exchanges"]
    assert last["request"]["body"] == sent[-1]
    [(size,)] = live.scribe._log.store._all("SELECT sum(octet_length(data)) FROM content")
    assert size < 120 * 1300
