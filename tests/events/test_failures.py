"""A recorded exception comes back with its class, its attributes and its text."""

import asyncio
import dataclasses
import enum
import gc
import json
import pathlib
import socket
import sqlite3
import ssl
import subprocess
import sys
import urllib.request
import uuid
from collections import Counter, OrderedDict, deque, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from http import HTTPStatus
from zoneinfo import ZoneInfo

import aiohttp
import duckdb
import grpc
import httpx
import httpx2
import pydantic
import pytest
import requests
import yaml
from missionlog.events import failures
from missionlog.events.errors import CallError, ToolError
from missionlog.events.masking import Masker
from missionlog.events.requests import Fetch
from missionlog.events.values import Failure, Value
from missionlog.events.writer import Writer
from pydantic_core import PydanticCustomError
from rig import chain, rig
from write_server import REJECTION, run_write_server

SECRET = "tok_4f9a1c77e2b05d36"
BINARY_SECRET = bytes(range(0xF0, 0x100))


def create_writer(key=b"key"):
    """Its log is what it has staged for the next append."""

    async def submit(request):
        return writer._blobs if isinstance(request, Fetch) else writer.masker.found

    writer = Writer("mission", submit, Masker(key))
    return writer


async def round_trip(error):
    writer = create_writer()
    failure = failures.record(error, writer)
    [stored] = await writer.shown([failure.details])
    assert SECRET not in stored + failure.message
    assert f'"{BINARY_SECRET.hex()}' not in stored
    rebuilt = await failures.rebuild(failure, writer)
    assert (type(rebuilt), str(rebuilt)) == (type(error), str(error))
    return rebuilt


def catch_error(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    raise AssertionError(f"{function} raised nothing")


@pytest.fixture(scope="module")
def server():
    with run_write_server() as running:
        yield running


class Color(enum.Enum):
    RED = 1


class Permission(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Money:
    amount: Decimal
    currency: str | None


class Account:
    def __init__(self, number):
        self._number, self._password = number, SECRET

    def __eq__(self, other):
        return vars(self) == vars(other)


class Order(pydantic.BaseModel):
    quantity: int = pydantic.Field(gt=0)
    tags: list[str] = []
    password: int = 0
    code: str = ""

    @pydantic.field_validator("code")
    @classmethod
    def check_code(cls, code):
        if code == "custom":
            raise PydanticCustomError("bad_code", "Code {code} is retired", {"code": code})
        raise ValueError("no such code")


Point = namedtuple("Point", "x y")
VALUES = [
    *(b"\xff\x00text\xc3", "lone \ud800", bytearray(b"a"), (1, (2, [3])), {1: "a", "1": "b"}),
    *({"$": "tuple"}, {1, 2}, frozenset("a"), 10**40, float("inf"), 1j, Decimal("1.10")),
    *(datetime(2027, 1, 8, tzinfo=UTC), datetime(2027, 1, 8, tzinfo=ZoneInfo("Asia/Seoul"))),
    *(date(2027, 1, 8), timedelta(1, 2, 3), uuid.UUID(int=7), pathlib.Path("/tmp")),
    *(Color.RED, Permission.READ | Permission.WRITE, HTTPStatus.CONFLICT, Point(1, b"2")),
    *(Money(Decimal(5), None), Account(7), Order(quantity=1), pydantic.SecretStr(SECRET)),
    *(OrderedDict(a=1), Counter("aab"), deque([1], 3), {"api_key": SECRET.encode()}),
    *([("Authorization", f"Bearer {SECRET}"), SECRET], ["login", "--password", SECRET]),
    {"X-Vault-Token": SECRET},
    {"private_key": BINARY_SECRET},
    bytes(range(256)) * 2,
    b"\xff\xfeAuthorization: Bearer " + SECRET.encode(),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
async def test_attribute_keeps_its_type(value):
    error = RuntimeError("failed")
    error.value = value
    restored = (await round_trip(error)).value
    assert (type(restored), restored) == (type(value), value)


class KeywordError(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self._code = code

    @property
    def code(self):
        return self._code


class AllocatingError(Exception):
    def __new__(cls, code, reason):
        return super().__new__(cls)

    def __init__(self, code, reason):
        self.code = code


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: tuple


class SlottedError(OSError):
    __slots__ = ("code",)

    def __init__(self, code):
        self.code = code


ERRORS = {
    "keyword": (lambda: KeywordError(code=b"7"), "code"),
    "new": (lambda: AllocatingError(7, "declined"), "code"),
    "frozen": (lambda: FrozenError((1, 2)), "code"),
    "slots": (lambda: SlottedError(Decimal(1)), "code"),
    "product": (lambda: ToolError("failed"), ""),
    "key": (lambda: KeyError(("a", 1)), ""),
    "process": (
        lambda: catch_error(
            subprocess.run,
            "printf '\\377' >&2; exit 3",
            shell=True,
            check=True,
            capture_output=True,
        ),
        "returncode cmd stdout stderr",
    ),
    "process timeout": (lambda: subprocess.TimeoutExpired(["a"], 0.5, b"x"), "timeout output"),
    "file": (lambda: catch_error(pathlib.Path("/absent").rename, "/b"), "errno filename filename2"),
    "blocking": (lambda: BlockingIOError(11, "again", 5), "errno characters_written"),
    "lookup": (lambda: socket.gaierror(-2, "unknown"), "errno strerror"),
    "tls": (lambda: catch_error(ssl.create_default_context, cadata=b"x"), "errno reason"),
    "decode": (lambda: catch_error(b"a\xff".decode), "object start end reason encoding"),
    "encode": (lambda: catch_error("\ud800".encode), "object start end"),
    "json": (lambda: catch_error(json.loads, "{\n x"), "doc pos lineno colno msg"),
    "syntax": (lambda: catch_error(compile, "a b", "f", "exec"), "lineno offset text"),
    "import": (lambda: catch_error(__import__, "absent_module"), "name"),
    "sqlite": (
        lambda: catch_error(sqlite3.connect, "/absent/a"),
        "sqlite_errorcode sqlite_errorname",
    ),
    "duckdb": (lambda: catch_error(duckdb.connect().execute, "FROM absent"), ""),
}


@pytest.mark.parametrize("name", ERRORS)
async def test_exception_keeps_its_attributes(name):
    create_error, attributes = ERRORS[name]
    rebuilt = await round_trip(error := create_error())
    for attribute in ["args", *attributes.split()]:
        assert repr(getattr(rebuilt, attribute)) == repr(getattr(error, attribute))


@pytest.mark.parametrize(
    "validate",
    [
        lambda: Order(quantity=0, tags=(b"\xff", 1), password=SECRET),
        lambda: Order.model_validate_json('{"tags": 1}'),
        lambda: Order.model_validate_json("{"),
        lambda: Order(quantity=1, code="custom"),
        lambda: Order(quantity=1, code="other"),
        lambda: pydantic.TypeAdapter(int, config={"hide_input_in_errors": True}).validate_python(
            "x"
        ),
    ],
)
async def test_validation_error(validate):
    error = catch_error(validate)
    assert repr((await round_trip(error)).errors()) == repr(error.errors())


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
async def test_http_status_error(server, library):
    headers = {"Authorization": f"Bearer {SECRET}"}
    response = library.post(f"{server.url}/429", json={"a": 1}, headers=headers)
    rebuilt = await round_trip(catch_error(response.raise_for_status))
    assert type(rebuilt.response) is type(response)
    assert (rebuilt.response.status_code, rebuilt.response.json()) == (429, REJECTION)
    assert rebuilt.response.headers == response.headers
    assert (rebuilt.request.method, rebuilt.request.url) == ("POST", response.request.url)
    assert rebuilt.request.headers["authorization"] == headers["Authorization"]
    assert rebuilt.response.request is rebuilt.request


@pytest.mark.parametrize("post", [httpx.post, httpx2.post, requests.post])
async def test_connection_error(server, post):
    for url in (server.refused_url, f"{server.url}/drop"):
        error = catch_error(post, url, headers={"X-Api-Key": SECRET})
        assert (await round_trip(error)).request.url == error.request.url


async def test_urllib_error_keeps_its_body_for_the_running_code_too(server):
    error = catch_error(urllib.request.urlopen, f"{server.url}/429", b"")
    for each in (await round_trip(error), await round_trip(error), error):
        with each:
            assert (each.code, each.headers["content-type"]) == (429, "application/json")
            assert json.load(each) == REJECTION
    refused = await round_trip(catch_error(urllib.request.urlopen, server.refused_url))
    assert type(refused.reason) is ConnectionRefusedError


async def test_aiohttp_errors(server):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {SECRET}"}) as session:
        with pytest.raises(aiohttp.ClientResponseError) as status:
            await session.post(f"{server.url}/429", raise_for_status=True)
        with pytest.raises(aiohttp.ClientConnectorError) as refused:
            await session.post(server.refused_url)
    rebuilt = await round_trip(status.value)
    assert (rebuilt.status, rebuilt.headers["content-type"]) == (429, "application/json")
    assert rebuilt.request_info == status.value.request_info
    assert (await round_trip(refused.value)).port == refused.value.port


@pytest.mark.parametrize("sdk", ["openai", "anthropic", "google"])
async def test_model_sdk_error(server, sdk):
    error = catch_error(server.create_sdk_call(sdk, "429", api_key=SECRET, max_retries=0))
    rebuilt = await round_trip(error)
    assert (rebuilt.response.status_code, rebuilt.response.json()) == (429, REJECTION)
    for name, value in vars(error).items():
        assert type(getattr(rebuilt, name)) is type(value)


async def test_yaml_error():
    assert (await round_trip(catch_error(yaml.safe_load, "a: [1"))).problem_mark.column == 5


async def test_grpc_error(server):
    with grpc.insecure_channel(f"127.0.0.1:{server.refused_port}") as channel:
        error = catch_error(channel.unary_unary("/shop/pay"), b"")
    assert (await round_trip(error)).code() is grpc.StatusCode.UNAVAILABLE


async def test_psycopg_error():
    psycopg = pytest.importorskip("psycopg")
    field = psycopg.pq.DiagnosticField.CONSTRAINT_NAME
    rebuilt = await round_trip(psycopg.errors.UniqueViolation("duplicate", info={field: b"pk"}))
    assert (rebuilt.sqlstate, rebuilt.diag.constraint_name) == ("23505", "pk")
    await round_trip(catch_error(psycopg.connect, host="/absent", password=SECRET))


async def test_chain_group_notes_and_cycle():
    member = KeywordError(code=1)
    member.__cause__ = member.origin = OSError(2, "absent")
    member.itself = member
    member.add_note("while charging")
    group = await round_trip(
        ExceptionGroup("both", [member, ExceptionGroup("inner", [KeyError(1)])])
    )
    rebuilt = group.exceptions[0]
    assert rebuilt.itself is rebuilt and rebuilt.__cause__ is rebuilt.origin
    assert (type(rebuilt.origin), rebuilt.__notes__) == (FileNotFoundError, ["while charging"])
    assert group.subgroup(KeyError)


def define_local_class():
    class DeclinedError(ValueError):
        pass

    return DeclinedError


async def test_local_class_is_the_one_of_the_running_function():
    writer, others = create_writer(), [define_local_class()]
    failure = failures.record(others[0]("no"), writer)
    own_class = define_local_class()
    others.append(define_local_class())
    assert type(await failures.rebuild(failure, writer)) is own_class
    assert isinstance(await asyncio.create_task(failures.rebuild(failure, writer)), own_class)


@pytest.mark.parametrize("key", [b"key", b"another installation"])
async def test_module_is_imported_only_for_the_installation_that_recorded_it(
    tmp_path, monkeypatch, key
):
    name = f"lazy_{len(key)}"
    (tmp_path / f"{name}.py").write_text("class DeclinedError(KeyError): pass")
    monkeypatch.syspath_prepend(tmp_path)
    failure = failures.record(__import__(name).DeclinedError("no"), create_writer())
    del sys.modules[name]
    gc.collect()
    writer = create_writer(key)
    rebuilt = await failures.rebuild(failure, writer)
    assert isinstance(rebuilt, KeyError)
    assert (type(rebuilt).__name__, str(rebuilt)) == ("DeclinedError", "'no'")
    await failures.rebuild(failures.record(rebuilt, writer), writer)
    assert (name in sys.modules) == (key == b"key")


async def rebuild_details(details, message="failed"):
    value = Value(format="json", inline=json.dumps(details))
    return await failures.rebuild(
        Failure(kind="error", message=message, details=value), create_writer()
    )


@pytest.mark.parametrize("form", ["object", "adapted", "enum"])
async def test_forged_record_runs_no_code(tmp_path, form):
    (file := tmp_path / "kept").touch()
    command = ["rm", str(file)]
    closer = [["name", str(file)], ["delete", True], ["close_called", True]]
    arguments = [
        {
            "module": "subprocess",
            "class": "Popen",
            "state": command,
            "member": command,
            "builtin": command,
        },
        {"module": "tempfile", "class": "_TemporaryFileCloser", "fields": closer},
        {"module": "os", "class": "remove", "state": str(file), "member": str(file)},
        {"module": "antigravity_absent", "class": "A", "signature": "0" * 40},
    ]
    node = {"$": "object", "module": "builtins", "class": "ValueError", "bases": []}
    node["args"] = [{"$": form, "fields": []} | argument for argument in arguments]
    rebuilt = await rebuild_details({"exception": node})
    assert {type(value).__name__ for value in rebuilt.args} <= {"SimpleNamespace", "list", "str"}
    del rebuilt
    gc.collect()
    assert file.exists()


@pytest.mark.parametrize("details", [[], {}, {"exception": 1}, {"exception": {"$": "object"}}])
async def test_malformed_record_is_a_call_error(details):
    assert repr(await rebuild_details(details)) == repr(CallError("failed"))


async def test_records_of_formats_1_to_3():
    details = {
        "module": "httpx",
        "class": "HTTPStatusError",
        "args": ["no"],
        "attributes": {"a": {"$": [1]}},
    }
    assert (await rebuild_details(details)).a == {"$": [1]}
    rebuilt = await rebuild_details(details | {"objects": {"response": {"status_code": 404}}})
    assert (type(rebuilt), rebuilt.response.status_code) == (httpx.HTTPStatusError, 404)
    assert type(await rebuild_details(details | {"module": "absent"})) is CallError
    validation = {"module": "pydantic_core._pydantic_core", "class": "ValidationError"}
    assert type(await rebuild_details(details | validation)) is pydantic.ValidationError


class SocketError(Exception):
    def __str__(self):
        return f"descriptor {self.args[0].fileno()}"


async def test_text_that_depends_on_a_live_object():
    writer = create_writer()
    with socket.socket() as connection:
        error = SocketError(connection)
        rebuilt = await failures.rebuild(failures.record(error, writer), writer)
        assert isinstance(rebuilt, SocketError) and str(rebuilt) == str(error)


async def test_oversized_exception_keeps_its_class(monkeypatch):
    monkeypatch.setattr("missionlog.events.writer.MAX_VALUE", 10_000)
    error = ValueError("too large")
    error.data = bytes(20_000)
    await round_trip(error)


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


def create_circular_error():
    items = []
    items += [items] * 3
    return ValueError("bad node", items)


@pytest.mark.parametrize(
    ("create_error", "expected"),
    [
        (create_circular_error, "bad node"),
        (UnprintableError, "UnprintableError"),
        (lambda: ExceptionGroup("", [KeyError(7)]), "KeyError: 7"),
    ],
)
async def test_any_exception_fails_its_step(tmp_path, create_error, expected):
    def agent(ctx):
        raise create_error()

    async with rig(tmp_path, agent=agent) as live:
        assert expected in (await live.run(chain("agent")))["error"]
