"""The evidence about a failed write, with real clients, and how often the write arrives."""

import asyncio
import http.client
import json
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import httpx
import pytest
import requests
import trustme
import urllib3
import uvloop
from missionlog.actors.web.request_hooks import install_request_hooks
from missionlog.events.errors import NotAppliedError, ToolError
from missionlog.events.write_evidence import current_tracker, run_nested_call
from write_clients import (
    CLIENTS,
    KEY,
    classify_write,
    create_tracker,
    each_client,
    invoke,
    post_aiohttp,
    post_requests,
    post_urllib,
)
from write_server import run_write_server


@pytest.fixture
def server():
    install_request_hooks()
    with run_write_server() as running:
        yield running


@each_client
async def test_single_request_with_and_without_hooks(server, post):
    expected = {"refused": "not_applied", "429": "not_applied", "500": "unknown", "503": "unknown"}
    for script, evidence in (expected | {"drop": "unanswered", "cut": "unanswered"}).items():
        assert await classify_write(post, server.get_url(script)) == evidence, script
        with pytest.raises(Exception) as raised:
            await invoke(post, server.get_url(script))
        assert create_tracker().classify_error(raised.value) == evidence, script
    assert await classify_write(post, server.get_url("hang")) == "unanswered"
    assert await classify_write(post, server.get_url("200")) is None


@each_client
async def test_untrusted_certificate_and_unknown_name(server, post, monkeypatch):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", ssl=context) as secure:
        url = f"https://127.0.0.1:{secure.sockets[0].getsockname()[1]}"
        assert await classify_write(post, url) == "not_applied"

    def fail_lookup(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    assert await classify_write(post, "http://localhost:1") == "not_applied"


@pytest.mark.parametrize("client", ["httpx", "httpx2 async", "requests", "urllib"])
async def test_connect_timeout(server, client):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        address = full.getsockname()
        with socket.create_connection(address):
            url = f"http://127.0.0.1:{address[1]}"
            assert await classify_write(CLIENTS[client], url) == "not_applied"


@each_client
@pytest.mark.parametrize(
    ("script", "headers", "arrival_count", "expected"),
    [
        ("drop-409", None, 1, "unanswered"),
        ("cut", None, 1, "unanswered"),
        ("503", None, 1, "unknown"),
        ("429", None, 3, "not_applied"),
        ("drop-409", KEY, 3, "idempotent"),
        ("500", {"X-Idempotency-Key": "7"}, 3, "idempotent"),
        ("500", {"X-Request-Id": "7"}, 1, "unknown"),
        ("drop-200", KEY, 3, None),
        ("200", None, 3, None),
    ],
)
async def test_retry_loop(server, post, script, headers, arrival_count, expected):
    async def post_three_times():
        for _ in range(2):
            with suppress(Exception):
                await invoke(post, server.get_url(script), headers)
        await invoke(post, server.get_url(script), headers)

    assert await classify_write(post_three_times) == expected
    assert len(server.scripts) == arrival_count


@each_client
async def test_another_body_is_sent_after_a_failure(server, post):
    async def post_two_orders():
        with suppress(Exception):
            await invoke(post, server.get_url("500-200"), None, b"order 1")
        await invoke(post, server.get_url("500-200"), None, b"order 2")

    assert await classify_write(post_two_orders) == "unknown"
    assert len(server.scripts) == 2


@pytest.mark.parametrize("sdk", ["openai", "openai async", "anthropic", "google"])
async def test_sdk_retries(server, sdk, monkeypatch):
    if sdk != "google":
        client_module = __import__(sdk.split()[0])._base_client
        monkeypatch.setattr(client_module, "INITIAL_RETRY_DELAY", 0.001)
    for script, arrival_count, expected in [
        ("drop", 1, "unanswered"),
        ("cut", 1, "unanswered"),
        ("504", 1, "unknown"),
        ("429", 3, "not_applied"),
        ("refused", 0, "not_applied"),
    ]:
        evidence = await classify_write(server.create_sdk_call(sdk, script))
        assert (evidence, server.scripts.count(script)) == (expected, arrival_count), script


@pytest.mark.parametrize(
    ("script", "expected"), [("drop", "unanswered"), ("cut", "unanswered"), ("503", "unknown")]
)
async def test_urllib3_retry(server, script, expected):
    retry = urllib3.Retry(2, allowed_methods=None, status_forcelist=[503])
    with requests.Session() as session, urllib3.PoolManager(retries=retry) as pool:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        upload = partial(session.post, server.get_url(script), files={"file": b"data"})
        assert await classify_write(upload) == expected
        assert await classify_write(pool.request, "POST", server.get_url(script)) == expected
    assert len(server.scripts) == 2


async def test_outside_a_write_nothing_is_refused(server):
    with suppress(Exception):
        await invoke(server.create_sdk_call("openai", "500"))
    assert len(server.scripts) == 3


@each_client
async def test_repeat_needs_the_same_key(server, post):
    first = create_tracker()
    url = server.get_url("drop-200")
    assert await classify_write(post, url, KEY, tracker=first) == "idempotent"
    for headers in ({"Idempotency-Key": "another"}, None):
        tracker = create_tracker(first.idempotency_keys)
        assert await classify_write(post, url, headers, tracker=tracker) == "unanswered"

    async def post_and_continue():
        await invoke(post, url, KEY)
        await invoke(post, server.get_url("201"))

    tracker = create_tracker(first.idempotency_keys)
    assert await classify_write(post_and_continue, tracker=tracker) is None
    assert server.keys == ["order-7", "order-7", None]


async def test_rejected_repeat_still_requires_the_key(server):
    first = create_tracker()
    await classify_write(post_urllib, server.get_url("drop-409"), KEY, tracker=first)
    second = create_tracker(first.idempotency_keys)
    evidence = await classify_write(post_urllib, server.get_url("drop-409"), KEY, tracker=second)
    assert (evidence, second.idempotency_keys) == ("idempotent", first.idempotency_keys)


def post_in_pool(server):
    with ThreadPoolExecutor() as pool:
        pool.submit(post_urllib, server.get_url("200")).result()


@pytest.mark.parametrize(
    "apply_write",
    [
        lambda server: post_requests(server.get_url("200")),
        lambda server: subprocess.run(["true"]),
        post_in_pool,
    ],
)
async def test_refusal_after_an_applied_request(server, apply_write):
    def write_then_read():
        apply_write(server)
        requests.get(server.refused_url)

    assert await classify_write(write_then_read) == "unknown"


@pytest.mark.parametrize("client", ["httpx", "requests", "urllib"])
@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        ("refused refused", "not_applied"),
        ("429 refused", "not_applied"),
        ("drop refused", "unanswered"),
        ("refused drop", "unanswered"),
        ("drop 409", "unanswered"),
        ("500 refused", "unknown"),
    ],
)
def test_every_try_in_a_chain_counts(server, client, scripts, expected):
    def fail_over(script, *rest):
        try:
            CLIENTS[client](server.get_url(script))
        except Exception:
            if not rest:
                raise
            fail_over(*rest)

    with pytest.raises((httpx.HTTPError, OSError)) as raised:
        fail_over(*scripts.split())
    for error in (raised.value, ExceptionGroup("", [NotAppliedError(), raised.value])):
        assert create_tracker().classify_error(error) == expected
    assert (
        create_tracker().classify_error(ExceptionGroup("", [KeyError(), raised.value]))
        != "not_applied"
    )


@pytest.mark.parametrize(
    ("script", "error", "expected"),
    [
        ("200", json.JSONDecodeError("bad", "", 0), "unknown"),
        ("500", RuntimeError("failed"), "unknown"),
        ("429", RuntimeError("rate limited"), "not_applied"),
        ("429", sqlite3.OperationalError("locked"), "unknown"),
        ("500", NotAppliedError("checked"), "not_applied"),
        (None, ValueError("timeout"), "unknown"),
        (None, ToolError("failed"), "unknown"),
        *(
            (None, error, "unanswered")
            for error in (ssl.SSLEOFError(), BrokenPipeError(), TimeoutError())
        ),
    ],
)
async def test_own_error_after_a_response(server, script, error, expected):
    def write():
        if script:
            requests.post(server.get_url(script))
        raise error

    assert await classify_write(write) == expected


@pytest.mark.parametrize("evidence", ["not_applied", "idempotent", "unknown", "unanswered"])
def test_evidence_of_a_transport_is_kept(evidence):
    error = ToolError("failed")
    error.write_evidence, error.__cause__ = evidence, TimeoutError()
    assert create_tracker().classify_error(error) == evidence


@pytest.mark.parametrize(("effect", "expected"), [("write", "unknown"), ("read", "not_applied")])
async def test_nested_call_counts_by_its_effect(server, effect, expected):
    async def write():
        await run_nested_call("a", str, effect, partial(post_aiohttp, server.get_url("200")))
        await post_aiohttp(server.refused_url)

    assert await classify_write(write) == expected


async def test_task_that_outlives_a_rejected_try_cannot_send(server):
    tracker, release = create_tracker(), threading.Event()

    def post_late():
        release.wait()
        post_urllib(server.get_url("200"))

    with current_tracker.set(tracker):
        late = asyncio.create_task(asyncio.to_thread(post_late))
    assert await classify_write(post_urllib, server.refused_url, tracker=tracker) == "not_applied"
    release.set()
    with pytest.raises(OSError):
        await late
    assert not server.scripts


async def test_subprocesses_and_sockets(server):
    def run_curl(*arguments, timeout=None):
        subprocess.run(["curl", "-sfd", "a", *arguments], check=True, timeout=timeout)

    hanging = server.get_url("hang")
    assert await classify_write(run_curl, "-m", "0.1", hanging) == "unanswered"
    assert await classify_write(partial(run_curl, hanging, timeout=0.1)) == "unanswered"
    assert await classify_write(run_curl, server.refused_url) == "unknown"
    assert await classify_write(subprocess.check_call, ["sh", "-c", "exit 28"]) == "unknown"
    address = "127.0.0.1", server.refused_port
    assert await classify_write(socket.create_connection, address) == "not_applied"
    assert await classify_write(asyncio.open_connection, *address) == "not_applied"
    assert (
        await classify_write(http.client.HTTPConnection(*address).request, "POST", "/")
        == "not_applied"
    )


def test_child_process_under_uvloop(server):
    async def write_then_read():
        await (await asyncio.create_subprocess_exec("true")).wait()
        await post_aiohttp(server.refused_url)

    assert uvloop.run(classify_write(write_then_read)) == "unknown"


async def test_psycopg(server):
    psycopg = pytest.importorskip("psycopg")
    connection_string = f"host=127.0.0.1 port={server.refused_port}"
    assert await classify_write(psycopg.connect, connection_string) == "not_applied"
    assert create_tracker().classify_error(psycopg.OperationalError("lost")) == "unanswered"
    assert create_tracker().classify_error(psycopg.errors.UniqueViolation()) == "unknown"


async def test_grpc(server):
    async def respond(request, context):
        await (asyncio.Future() if request == b"hang" else context.abort(grpc.StatusCode.INTERNAL))

    service = grpc.aio.server()
    handlers = {"pay": grpc.unary_unary_rpc_method_handler(respond)}
    service.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("shop", handlers)])
    address = f"127.0.0.1:{service.add_insecure_port('127.0.0.1:0')}"
    await service.start()
    try:
        for connect in (grpc.insecure_channel, grpc.aio.insecure_channel):
            pay = connect(address).unary_unary("/shop/pay")

            async def call_service(request, timeout, pay=pay):
                call = partial(pay, request, timeout=timeout)
                await (invoke(call) if isinstance(pay, grpc.UnaryUnaryMultiCallable) else call())

            assert await classify_write(call_service, b"hang", 0.1) == "unanswered"
            assert await classify_write(call_service, b"fail", 10) == "unknown"
    finally:
        await service.stop(None)
    with grpc.insecure_channel(f"127.0.0.1:{server.refused_port}") as channel:
        assert (
            await classify_write(grpc.channel_ready_future(channel).result, 0.05) == "not_applied"
        )


def test_hooks_import_no_library_and_apply_to_a_later_import():
    program = """
import sys
from missionlog.actors.web.request_hooks import install_request_hooks
install_request_hooks()
assert not {"httpx", "httpx2", "aiohttp", "urllib3"} & sys.modules.keys()
import httpx
assert httpx.HTTPTransport.handle_request.__wrapped__
assert type(httpx.__loader__).__name__ == type(httpx.__spec__.loader).__name__ == "SourceFileLoader"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
