"""Too many requests, a reader that stalls, and a disk that is full."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
import pytest
import uvicorn
from missionlog.gateway import AsyncClient, turnstile
from rig import TOKEN, chain, contents, rig
from thinkers import eventually


@asynccontextmanager
async def served(folder, **agents):
    async with rig(folder, **agents) as live:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4_096)
            live.address = listener.getsockname()
            options = {"log_config": None, "lifespan": "off", "timeout_graceful_shutdown": 0.01}
            live.server = uvicorn.Server(uvicorn.Config(live.app, **options))
            serving = asyncio.create_task(live.server._serve([listener]))
            await live.client.missions()
            live.turnstile = live.app.middleware_stack
            while not isinstance(live.turnstile, turnstile.Turnstile):
                live.turnstile = getattr(live.turnstile, "app", None) or live.turnstile._app
            yield live
            live.server.should_exit = True
            await serving


async def caller(live, request, *headers, body=b""):
    """A socket that has sent a request, and reads nothing."""
    loop, client = asyncio.get_running_loop(), socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    client.setblocking(False)
    await loop.sock_connect(client, live.address)
    lines = [f"{request} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {TOKEN}", *headers]
    await loop.sock_sendall(client, "\r\n".join([*lines, "", ""]).encode() + body)
    return client


async def endless(ctx):
    await asyncio.Future()


async def echo(ctx):
    return len(ctx.mission)


async def counts(live, *expected):
    await eventually(lambda: (live.turnstile._open, live.turnstile._held) == expected)


async def test_too_many_open_requests_get_429_until_their_callers_leave(tmp_path, monkeypatch):
    monkeypatch.setattr(turnstile, "MAX_OPEN", 3)
    monkeypatch.setattr(turnstile, "_GLANCE", 0, raising=False)
    async with served(tmp_path, endless=endless) as live:
        mission, body = await live.begin(chain("endless")), json.dumps(chain("endless")).encode()
        callers = [
            await caller(live, f"GET /api/mission/{mission}/events", "Accept: text/event-stream"),
            await caller(live, f"GET /api/mission/{mission}/results?wait=86400"),
            await caller(
                live, "POST /api/missions?wait=86400", f"Content-Length: {len(body)}", body=body
            ),
        ]
        await counts(live, 3, 0)
        await eventually(lambda: len(live.scribe._log.live) == 2)
        refused = await live.http.get("/api/missions")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        assert (await live.http.get("/health")).status_code == 200
        for one in callers:
            one.close()
        await counts(live, 0, 0)
        assert (await live.client.missions(status="running"))["total"] == 2
        assert not live.scribe._waiters


async def test_a_wait_that_is_watched_still_gets_its_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(turnstile, "_GLANCE", 0, raising=False)
    async with served(tmp_path, echo=echo) as live:
        async with AsyncClient("http://{}:{}".format(*live.address), TOKEN) as client:
            for text in ("go", "x" * 1_000_000, "go"):
                body = await client.launch(chain("echo", text=text), wait=60)
                assert body["status"] == "completed"
        await counts(live, 0, 0)


async def test_too_many_large_bodies_get_429_while_small_ones_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(turnstile, "MAX_HELD", 300_000)
    large = chain("echo", text="x" * 400_000)
    async with served(tmp_path, echo=echo) as live:
        half = await caller(
            live, "POST /api/missions", "Content-Length: 400000", body=b" " * 200_000
        )
        await counts(live, 1, 200_000)
        url = "http://{}:{}".format(*live.address)
        async with httpx.AsyncClient(base_url=url, headers=live.http.headers) as http:
            refused = await http.post("/api/missions", json=large)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        assert (await live.run(chain("echo")))["status"] == "completed"
        half.close()
        await counts(live, 0, 0)
        assert (await live.run(large))["status"] == "completed"  # alone, it may pass the limit
        assert (await live.client.missions())["total"] == 2


async def test_a_stalled_reader_holds_up_nobody_and_is_sent_no_more(tmp_path):
    rounds, done = asyncio.Queue(), asyncio.Queue()

    async def chatty(ctx):
        while await rounds.get():
            await asyncio.gather(*(ctx.random() for _ in range(300)))
            done.put_nowait(None)

    async def talk():
        rounds.put_nowait(True)
        await done.get()

    async def read(client):
        return [event async for event in client.follow(mission)]

    async with served(tmp_path, chatty=chatty, echo=echo) as live:
        mission = await live.begin(chain("chatty"))
        stalled = await caller(
            live, f"GET /api/mission/{mission}/events", "Accept: text/event-stream"
        )
        await counts(live, 1, 0)
        [connection] = live.server.server_state.connections
        while not connection.flow.write_paused:
            await talk()
        buffered = connection.transport.get_write_buffer_size()
        async with AsyncClient("http://{}:{}".format(*live.address), TOKEN) as client:
            reading = asyncio.create_task(read(client))
            for _ in range(4):
                await talk()
            assert (await live.run(chain("echo")))["status"] == "completed"
            rounds.put_nowait(False)
            events = await reading
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert events[-1]["type"] == "MissionCompleted"
        assert 0 < connection.transport.get_write_buffer_size() <= buffered < 1 << 20
        assert not live.scribe._waiters
        stalled.close()
        await counts(live, 0, 0)


def fill(path):
    with path.open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(1 << 20))


async def on_a_small_disk(folder):
    (state := folder / ".missionlog").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", state], check=True)
    begun, writes, proceed = [], [], asyncio.Event()

    async def pay(ctx):
        begun.append(ctx)
        await proceed.wait()
        # More than the last page of a file has room for.
        await ctx.call("pay", lambda _: writes.append(ctx.mission), os.urandom(20_000).hex())
        return ctx.mission

    async with rig(folder, pay=pay) as live:
        missions = [await live.begin(chain("pay", text=text)) for text in "abc"]
        await eventually(lambda: len(begun) == 3)
        fill(state / "filler")
        proceed.set()
        await eventually(lambda: live.operations.trouble)
        accept, dials = live.scribe.accept, []
        live.scribe.accept = lambda: dials.append(None) or accept()
        while len(dials) < 15:  # the actors try again and again
            health = await live.http.get("/health")
            assert (health.status_code, health.json()) == (503, {"status": "disk-full"})
            refused = await live.http.post("/api/missions", json=chain("pay"))
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
            assert "disk is full" in refused.text
            await asyncio.sleep(0.002)
        assert writes == []

        (state / "filler").unlink()
        await eventually(lambda: not live.operations.trouble)
        assert (await live.http.get("/health")).status_code == 200
        assert [contents(await live.rest(one))["pay"] for one in missions] == list("abc")
        assert sorted(writes) == list("abc")
        assert (await live.client.missions())["total"] == 3
        verified = await live.client.verify()
        assert verified["intact"], verified


def test_a_full_disk_stops_work_until_there_is_room(tmp_path):
    apart = ["unshare", "--mount", "--propagation", "private"]
    if os.geteuid() or subprocess.run([*apart, "true"]).returncode:
        pytest.skip("It needs root, to mount a small disk in a namespace of its own.")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [*apart, sys.executable, "-P", __file__, tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=60)


if __name__ == "__main__":
    asyncio.run(on_a_small_disk(Path(sys.argv[1])))
