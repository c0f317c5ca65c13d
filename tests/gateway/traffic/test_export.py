"""HAR exports, and the traffic of erased missions."""

import base64
import json
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from missionlog.events.errors import InputError
from missionlog.serve import traffic
from upstream import upstream
from wired import caller, exchanges, wired

VALIDATOR = Path(__file__).parents[2] / "node/node_modules/har-validator"
BODIES = {"DELETE": "연결".encode(), "GET": b"query", "PUT": b"\xff\x00\xfe"}


async def export_har(directory):
    async with upstream() as server, wired(directory) as live, caller(live) as http:
        for method, body in BODIES.items():
            await http.request(method, f"{server.url}/echo?cookie=a; Path", content=body)
        with suppress(httpx.TransportError):
            await http.post(f"{server.url}/drop?a[]=1|2%&password=dummy-1234", content=b"lost")
        await traffic.export(live.client, http.mission, path := directory / "a.har", None)
    return path


async def test_a_har_holds_every_body(tmp_path):
    entries = json.loads((await export_har(tmp_path)).read_text())["log"]["entries"]
    sent = [entry["request"]["postData"] for entry in entries]
    texts = ["연결", "query", base64.b64encode(BODIES["PUT"]).decode()]
    assert [body["text"] for body in sent] == [*texts, "lost"]
    assert [body.get("_encoding") for body in sent] == [None, None, "base64", None]
    assert [entry["response"]["content"]["text"] for entry in entries] == [*texts, ""]
    assert entries[-1]["response"]["content"]["size"] == 0 and entries[-1]["response"]["_error"]


@pytest.mark.vendor_cli
@pytest.mark.skipif(not VALIDATOR.exists(), reason="Run `npm install` in tests/node.")
async def test_a_har_is_valid(tmp_path):
    script = "require(process.argv[1]).har(JSON.parse(fs.readFileSync(0))).catch(e => { throw e })"
    har = (await export_har(tmp_path)).read_bytes()
    subprocess.run(["node", "-e", script, VALIDATOR], input=har, check=True)


async def test_erased_traffic_is_marked_and_cannot_be_exported(tmp_path):
    async with upstream() as server, wired(tmp_path) as live, caller(live) as http:
        await http.get(server.url)
        await live.client.cancel(http.mission)
        await live.client.results(http.mission, 10)
        await live.client.erase(http.mission)
        [exchange] = await exchanges(live, http.mission)
        assert (exchange["erased"], exchange["error"]) == (True, "Erased")
        with pytest.raises(InputError, match="is erased"):
            await traffic.export(live.client, http.mission, tmp_path / "a.har", None)
    assert not (tmp_path / "a.har").exists()
