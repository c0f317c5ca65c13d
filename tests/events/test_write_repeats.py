"""Effects that the HTTP hooks do not see, GET requests, and retry loops in and around a write."""

import asyncio
import gzip
import importlib
import os
import socket
import sqlite3
import threading
import time
import uuid
from contextlib import closing, suppress
from functools import partial
from multiprocessing.pool import ThreadPool

import aiohttp
import grpc
import httpx
import pytest
import requests
import urllib3
import uvloop
from missionlog.actors.web.request_hooks import install_request_hooks
from missionlog.events.exception_records.decoder import Decoder
from missionlog.events.exception_records.encoder import Encoder
from missionlog.events.masking import Masker
from rig import chain, rig
from write_clients import KEY, classify_write, each_client, invoke, post_urllib
from write_server import run_write_server

RAW_REQUEST = b"POST /200 HTTP/1.0\r\n\r\n"


@pytest.fixture
def server():
    install_request_hooks()
    with run_write_server() as running:
        yield running


async def send_by_stream(server):
    reader, writer = await asyncio.open_connection(*server.server_address)
    writer.write(RAW_REQUEST)
    await reader.read()
    writer.close()


async def test_untracked_effect_cancels_the_evidence(server, tmp_path):
    url = server.get_url("200")

    def send_by_socket():
        with socket.create_connection(server.server_address) as connection:
            connection.sendall(RAW_REQUEST)
            connection.recv(1)

    def send_by_thread():
        thread = threading.Thread(target=post_urllib, args=(url,))
        thread.start()
        thread.join()

    def send_by_grpc():
        address = f"127.0.0.1:{server.refused_port}"
        with grpc.insecure_channel(address) as channel, suppress(grpc.RpcError):
            channel.unary_unary("/shop/pay")(b"", timeout=0.1)

    async def write(effect, script, headers):
        await invoke(effect)
        await invoke(post_urllib, server.get_url(script), headers)

    database = sqlite3.connect(tmp_path / "orders.db", check_same_thread=False)
    with ThreadPool(1) as pool, closing(database):
        database.execute("CREATE TABLE orders (id)")
        for effect in (
            send_by_socket,
            send_by_thread,
            send_by_grpc,
            lambda: send_by_stream(server),
            lambda: uvloop.run(send_by_stream(server)),
            lambda: pool.map(post_urllib, [url]),
            lambda: os.system("true"),
            partial(os.system, "true"),
            lambda: (tmp_path / "order").write_text("1"),
            lambda: database.execute("INSERT INTO orders VALUES (1)"),
        ):
            for script, headers in (("refused", None), ("429", None), ("500", KEY)):
                assert await classify_write(write, effect, script, headers) == "unknown", effect
        select = partial(database.execute, "SELECT 1")
        assert await classify_write(write, select, "429", None) == "not_applied"
    assert server.scripts.count("200") == 15


@each_client
@pytest.mark.parametrize("script", ["refused", "429"])
async def test_import_and_get_before_a_rejected_post(server, post, script, tmp_path, monkeypatch):
    module_name = f"module_{uuid.uuid4().hex}"
    (tmp_path / f"{module_name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)

    async def write():
        importlib.import_module(module_name)
        await invoke(requests.get, server.get_url("200"))
        await invoke(post, server.get_url(script).replace("127.0.0.1", "localhost"))

    assert await classify_write(write) == "not_applied"


async def test_event_loop_inside_a_write(server):
    def write():
        asyncio.run(invoke(post_urllib, server.refused_url))

    assert await classify_write(write) == "not_applied"


async def test_get_is_the_write_without_an_unsafe_request(server):
    def get_each(*scripts):
        for script in scripts:
            requests.get(server.get_url(script)).raise_for_status()

    assert await classify_write(get_each, "200", "404") == "unknown"
    assert await classify_write(get_each, "404") == "not_applied"
    with urllib3.PoolManager(retries=urllib3.Retry(2, status_forcelist=[503])) as pool:
        assert await classify_write(pool.request, "GET", server.get_url("503")) == "unknown"

        def post_and_poll():
            pool.request("POST", server.get_url("201"))
            pool.request("GET", server.get_url("503-200"))

        assert await classify_write(post_and_poll) is None
    assert (server.scripts.count("503"), server.scripts.count("503-200")) == (1, 2)


async def test_sdk_retry_after_a_failed_redirect(server):
    assert await classify_write(server.create_sdk_call("openai", "303")) == "unknown"
    assert server.scripts.count("303") == 1


@each_client
@pytest.mark.parametrize(("headers", "arrival_count"), [(None, 1), (KEY, 3)])
async def test_retry_after_a_parse_error(server, post, headers, arrival_count):
    async def write():
        for _ in range(3):
            with suppress(Exception):
                await invoke(post, server.get_url("200"), headers)
                int("not a number")

    await classify_write(write)
    assert len(server.scripts) == arrival_count


@pytest.mark.parametrize(("exception_count", "arrival_count"), [(0, 3), (1, 1)])
async def test_polling_by_post(server, exception_count, arrival_count):
    def handle_own_exception():
        with suppress(ValueError):
            int("not a number")

    def write():
        for _ in range(3):
            with suppress(Exception):
                body = requests.post(server.get_url("200")).json()
                handle_own_exception()
                assert exception_count == 0, body

    await classify_write(write)
    assert len(server.scripts) == arrival_count


@pytest.mark.parametrize(
    "build_body",
    [
        lambda _: f'{{"time": {time.time()}}}'.encode(),
        lambda index: f'{{"time": "2027-01-08T10:00:0{index}.5+00:00"}}'.encode(),
        lambda _: f"id={uuid.uuid4()}&nonce={uuid.uuid4().hex}".encode(),
        lambda index: gzip.compress(b"charge", mtime=index),
    ],
)
@pytest.mark.parametrize(("script", "arrival_count"), [("502", 1), ("200", 3)])
async def test_generated_values_in_a_body(server, build_body, script, arrival_count):
    def write():
        for index in range(3):
            requests.post(server.get_url(script), build_body(index))

    await classify_write(write)
    assert len(server.scripts) == arrival_count


@each_client
async def test_unsent_response_raises_a_connect_error(server, post):
    url, errors = server.get_url("502/unsent"), []

    async def write():
        try:
            await invoke(post, url)
        except Exception as error:
            errors.append(error)
            raise

    assert await classify_write(write) == "not_applied"
    classes = (requests.ConnectionError, ConnectionRefusedError, aiohttp.ClientConnectorError)
    assert isinstance(errors[0], classes) or type(errors[0]).__name__ == "ConnectError"


@pytest.mark.parametrize(
    ("script", "headers", "arrival_count"), [("504", None, 1), ("504", KEY, 3), ("429", None, 3)]
)
async def test_retry_loop_around_a_call(server, tmp_path, script, headers, arrival_count):
    reached = asyncio.Event()

    async def agent(ctx):
        for attempt in range(3):

            def charge(timeout=10 + attempt):
                options = {"headers": headers, "timeout": timeout, "trust_env": False}
                body = {"amount": 1, "sent_at": time.time()}
                httpx.post(server.get_url(script), json=body, **options).raise_for_status()

            with suppress(httpx.HTTPError):
                await ctx.call(f"charge {attempt}", charge)
            if attempt == 1 and not reached.is_set():
                reached.set()
                await asyncio.Future()

    async with rig(tmp_path, agent=(agent, {})) as live:
        mission = await live.begin(chain("agent"))
        await reached.wait()
    async with rig(tmp_path, agent=(agent, {})) as live:
        assert (await live.rest(mission))["status"] == "completed"
    assert len(server.scripts) == arrival_count


def test_forged_record_is_bounded_by_its_size():
    masker = Masker(b"key")

    def adapt(name, state):
        return {"$": "adapted", "module": "builtins", "class": name, "state": state}

    def decode_arguments(arguments):
        record = Encoder(masker, 1000).encode(ValueError(1)) | {"args": arguments}
        return Decoder(masker).decode(record).args

    large = adapt("range", [0, 10**7, 1])
    references = [{"$": "dict", "index": 100, "items": []}]
    for index in range(100, 140):
        items = [[key, {"$": "reference", "index": index}] for key in "ab"]
        references.append({"$": "dict", "index": index + 1, "items": items})
    for arguments in (
        large,
        [{"$": "tuple", "items": large}],
        [adapt("set", large)],
        [large | {"index": 9}, adapt("set", {"$": "reference", "index": 9})],
        references,
    ):
        assert len(repr(decode_arguments(arguments))) < 10**7
    assert decode_arguments([large]) == (range(10**7),)


async def test_settled_call_may_repeat_the_request_of_another(server, tmp_path):
    async def agent(ctx):
        url = server.get_url("504-200")
        with suppress(OSError):
            await ctx.call("charge", post_urllib, url)
        await ctx.call("charge again", post_urllib, url)

    async with rig(tmp_path, agent=(agent, {"retries": 1})) as live:
        assert (await live.run(chain("agent")))["status"] == "waiting"
        assert len(server.scripts) == 1
        assert (await live.settle("retry", None))["status"] == "completed"
    assert len(server.scripts) == 2
