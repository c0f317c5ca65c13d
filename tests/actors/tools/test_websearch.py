"""WebSearch in the recorder's care and alone. Every name leads to a server of the test's own."""

import asyncio
import gzip
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import trustme
from aiohttp import web
from mcp import Client
from missionlog.actors.tools.host import Host, built_in
from missionlog.actors.tools.kinds import WebSearchSettings
from missionlog.actors.tools.websearch.download import MAX_BYTES
from missionlog.actors.web import reach
from rig import chain
from thinkers import thinking
from upstream import upstream
from wired import exchanges

ENGINES = ["html.duckduckgo.com", "search.yahoo.com", "www.startpage.com"]
ENGINES += ["en.wikipedia.org", "grokipedia.com"]
PROSE = "가상 머신을 만들려면 먼저 네트워크와 보안 그룹을 준비해야 합니다. " * 12
ARTICLE = f"""<html><head>%s<title>안내</title><script>tracker()</script></head><body>
<nav><a href="/">Menu</a></nav><article><h1>시작</h1><p>{PROSE}똠방각하</p>
<p>{PROSE}<a href="/next">다음</a></p></article><footer>Imprint</footer></body></html>"""

both_ways = pytest.mark.parametrize("alone", [False, True], ids=["recorded", "alone"])


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """A name's answers are given in turn, and the last one stays. Numbers are only parsed."""
    names, real = {}, socket.getaddrinfo

    def resolve(host, port, family=0, type=0, proto=0, flags=0):
        answers = names.get(host.decode() if isinstance(host, bytes) else host, [host])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        numeric = flags | socket.AI_NUMERICHOST
        return [e for one in answer.split() for e in real(one, port, family, type, proto, numeric)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return names


@pytest.fixture
def public(monkeypatch):
    """127.0.0.1 and 127.0.0.3 play the public internet, and the rest of loopback the inside."""
    monkeypatch.setattr(reach, "is_public", lambda one: str(one) in ("127.0.0.1", "127.0.0.3"))


@pytest.fixture
def tls(tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("news.test", *ENGINES).configure_cert(context)
    return context


@asynccontextmanager
async def websearch(folder, alone=False, **own):
    """Its `call` gives a tool's answer, or the text of its error."""
    own, tools = {"builtin": "websearch", **own}, SimpleNamespace()
    if alone:
        host = Host.alone(None)
        async with host.http, Client(built_in(WebSearchSettings(**own), host)) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            tools.call = call
            yield tools
        return
    async with thinking(folder, tools={"web": own}) as tools.live:

        async def call(tool, **arguments):
            body = await tools.live.client.call(f"web.{tool}", arguments)
            tools.recorded = await exchanges(tools.live, body["missionId"])
            return body["error"] or body["result"]["structuredContent"]

        tools.call = call
        yield tools


def serve(server, name, body=b"", kind="text/plain", status=200, **headers):
    async def answer(request, _):
        return web.Response(body=body, status=status, headers={"Content-Type": kind, **headers})

    server.routes[name] = answer
    return f"{server.url}/{name}"


def named(url, host):
    return url.replace("127.0.0.1", host)


@asynccontextmanager
async def company_proxy(monkeypatch, server):
    """Tunnels every request to `server`, and gives the targets that it was asked for."""
    targets = []

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        targets.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        far = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1")
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    try:
        yield targets
    finally:
        proxy.close()


def test_the_address_rule():
    inside = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.169.254 100.100.100.200
    192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1%lo fd00:ec2::254
    fec0::1 ff0e::1 ::ffff:127.0.0.1 ::ffff:0:a00:1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1
    2002:a00:1::1 2001::1 2001:db8::1"""
    outside = "8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808"
    assert [one for one in inside.split() if reach.is_public(ip_address(one))] == []
    assert all(reach.is_public(ip_address(one)) for one in outside.split())


def test_what_allow_matches():
    allow = ["Wiki.test", "db.test:8080", "[::1]:81"]
    asked = [("WIKI.test.", 1), ("db.test", 8080), ("::1", 81)]
    assert all(reach.is_allowed(*one, allow) for one in asked)
    asked = [("a.wiki.test", 80), ("db.test", 80), ("::1", 80)]
    assert not any(reach.is_allowed(*one, allow) for one in asked)


@both_ways
async def test_loopback_is_refused_however_it_is_spelled_or_reached(tmp_path, dns, alone):
    dns |= {name: ["127.0.0.1"] for name in ("localhost", "inside.test", "wiki.test")}
    hosts = "127.0.0.1 localhost inside.test 2130706433 0x7f.1 127.1 [::1] [::ffff:127.0.0.1]"
    async with upstream() as server, websearch(tmp_path, alone, allow=["wiki.test"]) as tools:
        page = serve(server, "page", b"inside")
        hop = named(serve(server, "hop", status=302, Location=page), "wiki.test")
        for url in [*(named(page, host) for host in hosts.split()), hop]:
            error = await tools.call("fetch_webpage", url=url)
            assert "is not a public address" in error and "`allow`" in error, url
            assert alone or "is not a public address" in tools.recorded[-1]["error"]
        assert [request.path for request, _ in server.received] == ["/hop"]
        assert (await tools.call("fetch_webpage", url=named(page, "wiki.test")))["text"] == "inside"
        assert "cannot be resolved" in await tools.call("fetch_webpage", url="http://none.test")
        for url in (
            "file:///etc/hosts",
            "wiki.test",
            "http://a:b@wiki.test",
            "http://wiki.test:x",
            "",
        ):
            assert "URL" in await tools.call("fetch_webpage", url=url), url


@both_ways
async def test_the_checked_address_is_used_under_its_name(tmp_path, dns, public, tls, alone):
    dns["news.test"] = ["127.0.0.3 127.0.0.1", "127.0.0.2"]  # the first address is down
    dns |= {"other.test": ["127.0.0.1"], "mixed.test": ["127.0.0.1 127.0.0.2"]}
    names = []
    tls.sni_callback = lambda _, name, __: names.append(name)
    async with upstream(tls) as server, websearch(tmp_path, alone) as tools:
        page = serve(server, "page", b"news")
        first, other, rebound, mixed = [
            await tools.call("fetch_webpage", url=named(page, f"{name}.test"))
            for name in ("news", "other", "news", "mixed")
        ]
    assert first["text"] == "news" and "ertificate" in other
    assert "not a public" in rebound and "not a public" in mixed
    [(request, _)] = server.received
    assert request.host.startswith("news.test:") and names == ["news.test", "other.test"]


async def test_a_connection_that_was_made_unguarded_is_not_used(tmp_path, dns, public):
    dns["news.test"] = ["127.0.0.1", "127.0.0.3"]

    async def agent(ctx):
        await ctx.http.get(page)
        await ctx.tool("web.fetch_webpage", {"url": page})

    tools = {"web": {"builtin": "websearch"}}
    async with upstream() as server, thinking(tmp_path, tools=tools, agent=agent) as live:
        page = named(serve(server, "page"), "news.test")
        body = await live.run(chain("agent"))
    assert "127.0.0.3" in body["error"] and len(server.received) == 1


@pytest.mark.parametrize("secure", [False, True])
async def test_a_company_proxy_is_given_the_checked_address(
    tmp_path, dns, public, tls, monkeypatch, secure
):
    dns |= {"news.test": ["127.0.0.3"], "inside.test": ["127.0.0.2"]}
    scheme, port = ("https", 443) if secure else ("http", 80)
    async with (
        upstream(tls if secure else None) as server,
        company_proxy(monkeypatch, server) as targets,
        websearch(tmp_path) as tools,
    ):
        serve(server, "page", b"news")
        news, inside, unknown = [
            await tools.call("fetch_webpage", url=f"{scheme}://{name}.test/page")
            for name in ("news", "inside", "unknown")
        ]
    assert news["text"] == "news" and "not a public" in inside and "resolved" in unknown
    assert targets == [f"127.0.0.3:{port}"] and server.received[0][0].host == "news.test"


@both_ways
async def test_main_text_charsets_and_reading_on(tmp_path, alone):
    async with upstream() as server, websearch(tmp_path, alone, allow=["127.0.0.1"]) as tools:
        for meta, charset, kind in [
            ("", "utf-8", "text/html"),
            ("", "cp949", "text/html; charset=EUC-KR"),
            ('<meta charset="ks_c_5601-1987">', "cp949", "text/html"),
            ("", "cp949", "text/html"),
        ]:
            url = serve(server, "page", (ARTICLE % meta).encode(charset), kind)
            hop = serve(
                server, "hop", b"moved", status=301, Location="page", **{"Set-Cookie": "a=b"}
            )
            page = await tools.call("fetch_webpage", url=hop)
            assert (page["url"], page["title"], page["next_start"]) == (url, "안내", None)
            assert "똠방각하" in page["text"] and f"[다음]({server.url}/next)" in page["text"]
            assert not any(noise in page["text"] for noise in ("Menu", "Imprint", "tracker"))
            assert alone or [one["error"] for one in tools.recorded] == [None, None]
        first = await tools.call("fetch_webpage", url=url, max_chars=100)
        rest = await tools.call("fetch_webpage", url=url, start=first["next_start"])
        assert first["text"] + rest["text"] == page["text"]
        for body, kind, text in [
            ('{"a": "<b>가"}', "application/problem+json", '{"a": "<b>가"}'),
            ("<p>Brief</p>", "text/html", "Brief"),
            ("", "text/html", ""),
        ]:
            url = serve(server, "other", body.encode(), kind)
            assert (await tools.call("fetch_webpage", url=url))["text"] == text
    assert not any("Cookie" in request.headers for request, _ in server.received)


@both_ways
async def test_limits(tmp_path, alone):
    async def endless(request, _):
        response = web.StreamResponse(status=int(request.query["status"]))
        response.content_type = "text/plain"
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(b"x" * 65536)
                await asyncio.sleep(0.001)
        return response

    async with upstream() as server, websearch(tmp_path, alone, allow=["127.0.0.1"]) as tools:
        server.routes["endless"] = endless
        bomb = gzip.compress(b"x" * 4 * MAX_BYTES)
        for url in (
            serve(server, "bomb", bomb, **{"Content-Encoding": "gzip"}),
            f"{server.url}/endless?status=200",
        ):
            page = await tools.call("fetch_webpage", url=url)
            assert (page["cut"], page["total_chars"], len(page["text"])) == (True, MAX_BYTES, 8000)
        for url, error in {
            f"{server.url}/endless?status=500": "answered 500",
            serve(server, "loop", status=302, Location="loop"): "over 10 redirects",
            serve(server, "file", status=302, Location="file:///etc/hosts"): "Only an http",
            serve(server, "paper", b"%PDF", "application/pdf"): "is application/pdf",
        }.items():
            assert error in await tools.call("fetch_webpage", url=url)


async def test_a_page_cannot_pass_for_the_recorder(tmp_path, public):
    async with upstream() as server, websearch(tmp_path) as tools:
        url = serve(server, "page", status=502, Server="mitmproxy")
        assert "answered 502" in await tools.call("fetch_webpage", url=url)


async def test_a_page_that_never_ends(tmp_path):
    async with upstream() as server, websearch(tmp_path, allow=["127.0.0.1"], timeout=4) as tools:
        server.chunks = [b"a", None]
        error = await tools.call("fetch_webpage", url=f"{server.url}/stream")
    assert "did not arrive in 2 s" in error


def engines(server, hits=(), status=200):
    """DuckDuckGo's page of results. The others have nothing."""
    rows = "".join(
        f'<div class="result__body"><h2>{title}</h2><a href="//duckduckgo.com/l/?uddg='
        f'{quote(url, safe="")}&rut=1">About {title}</a></div>'
        for title, url in hits
    )

    async def answer(request, _):
        if request.host == "en.wikipedia.org":
            return web.json_response([request.query["search"], [], [], []])
        if request.host == "grokipedia.com":
            return web.json_response({"results": []})
        shown = rows * (request.host == "html.duckduckgo.com")
        page = f'<html><body><form id="search"><input name="sc" value="1"></form>{shown}</body>'
        return web.Response(text=page, content_type="text/html", status=status)

    class Everywhere(dict):
        def __contains__(self, _):
            return True

        def __missing__(self, _):
            return answer

    server.routes = Everywhere()


async def test_search_goes_through_the_recorder_to_engines_only(tmp_path, tls, monkeypatch):
    hits = [("서울 리전", "https://a.example/1?x=y"), ("서울 요금", "https://b.example/")]
    async with (
        upstream(tls) as server,
        company_proxy(monkeypatch, server) as targets,
        websearch(tmp_path) as tools,
    ):
        monkeypatch.setenv("NO_PROXY", "*")  # no way around the recorder, which has read its own
        engines(server, hits)
        found = await tools.call("web_search", query="서울", within="week")
        assert found["failed"] == {}
        assert sorted((hit["title"], hit["url"]) for hit in found["results"]) == hits
        assert len(tools.recorded) == len(server.received)
        assert {(one["to"], one["error"]) for one in tools.recorded} == {("web", None)}
        [asked] = [one.query for one, _ in server.received if "duckduckgo" in one.host]
        assert (asked["q"], asked["df"]) == ("서울", "w")

        engines(server)
        assert await tools.call("web_search", query="nothing") == {"results": [], "failed": {}}
        engines(server, status=202)
        assert "duckduckgo: rate limit (202)" in await tools.call("web_search", query="again")
        assert "region" in await tools.call("web_search", query="a", region="us-inside.test/")
        listed = (await tools.live.client.tools())["tools"]
    assert {target.partition(":")[0] for target in targets} == set(ENGINES)
    assert [tool["effect"] for tool in listed] == ["read", "read"]


async def test_search_alone(tmp_path, tls, monkeypatch):
    async with (
        upstream(tls) as server,
        company_proxy(monkeypatch, server),
        websearch(tmp_path, alone=True) as tools,
    ):
        engines(server, [("Ray", "https://a.example/")])
        found = await tools.call("web_search", query="ray")
    assert found["results"] == [
        {"title": "Ray", "url": "https://a.example/", "snippet": "About Ray"}
    ]
