"""DocSearch over real MCP and DuckDB, with the real model and a stand-in for an embeddings API."""

import asyncio
import io
import json
import os
import subprocess
import sys
import unicodedata
import zlib
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from huggingface_hub import constants, try_to_load_from_cache
from mcp import Client
from missionlog.actors.settings import load
from missionlog.actors.tools.docsearch import chunks, embeddings, formats, server
from missionlog.actors.tools.docsearch.index import Index
from missionlog.actors.tools.host import Host
from missionlog.actors.tools.kinds import DocSearchSettings
from missionlog.events.errors import MalformedError
from missionlog.serve.indexing import build_with_bar
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject, NumberObject, StreamObject
from rig import chain, contents
from thinkers import thinking
from wired import everything, exchanges

MODEL = DocSearchSettings.model_fields["model"].default
WEIGHTS = try_to_load_from_cache(MODEL, "model.safetensors")  # before tests get another HOME
TORCH = Path(__file__).parents[3] / "local_model/venv/bin/python"
KOREAN = "# 방화벽\n\n보안그룹에서 포트를 열려면 인바운드 규칙을 추가합니다.\n"
DOCUMENTS = {
    "ko.md": KOREAN,
    "guide.md": "--- \ntitle: Guide\n--- \n# Disks\n\n```sh\n# not a heading\n```\n\n"
    "## Snapshots\n\nTake a nightly backup of each volume.\n",
    "bill.txt": "Invoices are sent on the first of the month.\n",
    "src/net.py": "import os\n\n\ndef openTunnel(remote_gateway):\n    pass\n",
    "page.html": "<title>Zoo</title><script>hidden()</script>\n<h1>Birds</h1>\n"
    "<p>A peli<b>can</b> &amp; a\nheron.</p>",
}


def write(folder, files):
    for name, content in files.items():
        (path := folder / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if type(content) is bytes else content.encode())


def pdf(*pages, password=None):
    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): one for key, one in entries.items()})

    writer, data = PdfWriter(), io.BytesIO()
    font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), ContentStream(None, None)
        page[NameObject("/Resources")] = named(Font=named(F=font))
        stream.set_data(b"BT /F 12 Tf 50 700 Td (%s) Tj ET" % text.encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(data)
    return data.getvalue()


def set_up(folder, **more):
    tools = {"docs": {"builtin": "docsearch", "path": "docs", **more}}
    (folder / "missionlog.yaml").write_text(json.dumps({"tools": tools}))
    settings = load(folder / "missionlog.yaml")
    return settings.tools["docs"], Host.alone(settings)


@asynccontextmanager
async def serving(folder, **more):
    async with Client(server(*set_up(folder, **(more or {"ranking": "keywords"})))) as client:
        yield client


async def call(client, tool, progress=None, **arguments):
    answer = await client.call_tool(tool, arguments, progress_callback=progress)
    assert not answer.is_error, answer
    return answer.structured_content


async def places(client, query):
    found = await call(client, "search_documents", query=query)
    assert not found["note"]
    return [(hit["file"], hit["place"], hit["heading"]) for hit in found["hits"]]


@pytest.fixture
async def api():
    """Answers out of order, as an API may. From `stall` requests on, it does not answer."""
    own = SimpleNamespace(texts=[], keys=[], refusal=None, stall=None, stalled=asyncio.Event())

    async def embed(request):
        if own.refusal:
            return web.Response(status=own.refusal[0], text=own.refusal[1])
        if own.stall is not None and len(own.keys) >= own.stall:
            own.stalled.set()
            await asyncio.Future()
        texts = (await request.json())["input"]
        own.texts += texts
        own.keys.append(request.headers.get("Authorization"))
        words = ([zlib.crc32(word) % 256 for word in text.encode().split()] for text in texts)
        vectors = [np.bincount(some, minlength=256).tolist() for some in words]
        data = [{"index": at, "embedding": one} for at, one in enumerate(vectors)]
        return web.json_response({"object": "list", "data": data[::-1]})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embed)
    async with TestServer(app) as listening:
        own.settings = {"base_url": str(listening.make_url("/v1")), "model": "words"}
        yield own


@pytest.fixture
def downloaded(monkeypatch):
    if not isinstance(WEIGHTS, str):
        pytest.skip("It needs the embedding model: run tests/install-model.")
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)


async def test_hits_name_their_file_and_place(tmp_path):
    write(tmp_path, DOCUMENTS | {"a.pdf": pdf("Cover", "Warranty terms")})
    async with serving(tmp_path) as client:
        assert all(tool.annotations.read_only_hint for tool in (await client.list_tools()).tools)
        for query, *place in [
            ("backups", "guide.md", "lines 10-12", "Guide > Disks > Snapshots"),
            ("tunnel gateway", "src/net.py", "lines 1-5", ""),
            ("pelican", "page.html", "lines 1-4", "Zoo > Birds"),
            ("warranty", "a.pdf", "page 2", ""),
            ("보안 그룹의 규칙은?", "ko.md", "lines 1-3", "방화벽"),
        ]:
            assert await places(client, query) == [tuple(place)]
        assert await places(client, "hidden") == await places(client, "?!") == []
        assert (await client.call_tool("search_documents", {"query": " "})).is_error


@pytest.mark.parametrize(
    "text", ["x" * 5_000, "word " * 2_000, "A line.\n" * 90 + "\nNext\n" * 400]
)
def test_chunks_are_short_and_lose_nothing(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text)
    found = [chunk.text for chunk in chunks.read("a.txt", "", path).chunks]
    assert max(map(len, found)) <= 1_000
    assert "".join("".join(found).split()) == "".join(text.split())


async def test_a_file_is_read_as_its_clean_form_or_reported(tmp_path, monkeypatch):
    same = {
        "bom.md": KOREAN.encode("utf-8-sig"),
        "crlf.md": KOREAN.replace("\n", "\r\n"),
        "cp949.md": KOREAN.encode("cp949"),
        "utf16.md": KOREAN.encode("utf-16"),
        "nfd.md": unicodedata.normalize("NFD", KOREAN),
        os.fsdecode(b"\xff.md"): KOREAN,
    }
    bad = {
        "bare16.txt": ("plain".encode("utf-16-le"), "NUL"),
        "cut.pdf": (pdf("text")[:100], "not a readable PDF"),
        "scan.pdf": (pdf(""), "no text"),
        "locked.pdf": (pdf("text", password="secret"), "password"),
        "huge.txt": (b"x" * (2 << 20), "limit of 1 MiB"),
    }
    monkeypatch.setattr(formats, "MAX_BYTES", 1 << 20)
    write(tmp_path, same | {name: data for name, (data, _) in bad.items()} | {"empty.md": ""})
    async with serving(tmp_path) as client:
        stats = await call(client, "document_stats")
        hits = (await call(client, "search_documents", query="포트", limit=9))["hits"]
    assert [(hit["place"], hit["text"]) for hit in hits] == [("lines 1-3", KOREAN.strip())] * 6
    assert (stats["files"], stats["unreadable"].keys()) == (7, bad.keys())
    assert stats["encodings"] == {"cp949.md": "cp949", "utf16.md": "utf-16-le"}
    assert all(cause in stats["unreadable"][name] for name, (_, cause) in bad.items())


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "Le café coûte 5 € à Zürich.", "cp1252"),
        ("a.csv", "ポートを開くには規則を追加します。", "cp932"),
        ("a.txt", "Откройте порт в группе", "cp1251"),
        ("a.txt", "Zürich", "utf-16"),
        ("a.md", 'Write <meta charset="iso-8859-1"> in Zürich.', "utf-8"),
        ("a.html", '<meta charset="koi8-r"><p>Да', "koi8-r"),
        ("a.html", "<p>要打开端口请添加入站规则。", "gbk"),
    ],
)
def test_common_encodings_are_decoded(tmp_path, name, text, encoding):
    (path := tmp_path / name).write_bytes(text.encode(encoding))
    document = chunks.read(name, "", path)
    assert [chunk.text for chunk in document.chunks] == [text.rpartition("<p>")[2]]
    assert document.problem is None


def build_stamped_scan():
    """A scanned page that has only its number as text, a blank page, and a typed page."""
    writer, output = PdfWriter(io.BytesIO(pdf("Page 1", "walrus"))), io.BytesIO()
    image = StreamObject()
    image[NameObject("/Subtype")] = NameObject("/Image")
    image[NameObject("/Width")] = image[NameObject("/Height")] = NumberObject(2_000)
    images = DictionaryObject({NameObject("/I"): writer._add_object(image)})
    writer.pages[0]["/Resources"][NameObject("/XObject")] = images
    writer.insert_blank_page(index=1)
    writer.write(output)
    return output.getvalue()


async def test_a_partly_read_file_is_searched_and_named(tmp_path):
    files = {
        "mixed.pdf": pdf("walrus", *[""] * 9),
        "stamped.pdf": build_stamped_scan(),
        "invalid.html": b'<meta charset="utf-8">\n<p>walrus caf\xe9',
        "whole.pdf": pdf("walrus"),
    }
    write(tmp_path, files)
    async with serving(tmp_path) as client:
        stats = await call(client, "document_stats")
        found = await call(client, "search_documents", query="walrus")
    assert stats["partly_read"] == {
        "invalid.html": "Characters on line 2 are not valid utf-8",
        "mixed.pdf": "No text on pages 2-10 of 10. Run OCR on the file",
        "stamped.pdf": "An image with almost no text on page 1 of 3. Run OCR on the file",
    }
    assert (stats["files"], stats["partly_read_files"], stats["unreadable"]) == (4, 3, {})
    assert {hit["file"] for hit in found["hits"]} == files.keys()
    assert "Read only in part: invalid.html, mixed.pdf, stamped.pdf" in found["note"]


async def test_an_older_index_is_reread_and_keeps_its_embeddings(tmp_path, api):
    write(tmp_path, {"mixed.pdf": pdf("walrus", "")})
    async with serving(tmp_path, **api.settings) as client:
        await call(client, "search_documents", query="walrus")
    [path] = tmp_path.rglob("docsearch/*.duckdb")
    with duckdb.connect(path) as db:
        db.execute("ALTER TABLE files DROP COLUMN encoding")
        db.execute("UPDATE files SET stamp = stamp[3:], problem = NULL")
    async with serving(tmp_path, **api.settings) as client:
        stats = await call(client, "document_stats")
    assert (list(stats["partly_read"]), stats["embedded"]) == (["mixed.pdf"], 1)


async def test_what_is_hidden_or_outside_is_not_indexed(tmp_path, monkeypatch):
    monkeypatch.setenv("MISSIONLOG_HOME", str(tmp_path / "docs/state"))
    names = (".env", "prod.env", ".git/a.md", "state/a.md", "../out/a.md", "id_rsa", "open.md")
    write(tmp_path, dict.fromkeys(names, "walrus"))
    (tmp_path / "docs/link.md").symlink_to("../out/a.md")
    (tmp_path / "docs/linked").symlink_to("../out")
    os.mkfifo(tmp_path / "docs/pipe.txt")
    async with serving(tmp_path) as client:
        assert await places(client, "walrus") == [("open.md", "line 1", "")]
        assert (await call(client, "document_stats"))["ignored_by_type"]["symlink"] == 2


async def test_a_missing_folder_and_a_damaged_index_say_what_to_do(tmp_path):
    async with serving(tmp_path) as client:
        assert "There is no folder" in str(await client.call_tool("document_stats"))
        (tmp_path / "docs").mkdir()
        assert await places(client, "invoice") == []
        [path] = tmp_path.rglob("*.duckdb")
        path.write_text("damaged")
        write(tmp_path, DOCUMENTS)
        assert "delete it" in str(await client.call_tool("document_stats"))
        path.unlink()
        assert await places(client, "invoice")
    with pytest.raises(MalformedError, match="needs a model"):
        set_up(tmp_path, base_url="http://127.0.0.1:1")


async def test_only_what_changed_is_read_and_embedded_again(tmp_path, api, monkeypatch):
    write(tmp_path, DOCUMENTS)
    read, reading, steps = [], chunks.read, []
    monkeypatch.setattr(chunks, "read", lambda *given: read.append(given[0]) or reading(*given))

    async def progress(*step):
        steps.append(step)

    async with serving(tmp_path, **api.settings) as client:
        await call(client, "search_documents", progress, query="month")
        assert steps == [(5, 5, "Reading files"), (11, 11, "Embedding chunks")]
        read.clear(), api.texts.clear()
        (tmp_path / "docs/ko.md").unlink()
        (tmp_path / "docs/guide.md").rename(tmp_path / "docs/src/moved.md")
        write(tmp_path, {"bill.txt": "Receipts", "new/deep/a.txt": "Otters"})
        assert (await places(client, "backup"))[0][0] == "src/moved.md"
        assert sorted(read) == ["bill.txt", "new/deep/a.txt", "src/moved.md"]
        assert api.texts == ["Receipts", "Otters", "backup"]
        write(tmp_path, {"new/deep/a.txt": "Badger"})
        assert (await places(client, "Badger"))[0][0] == "new/deep/a.txt"
    read.clear(), api.texts.clear()
    async with serving(tmp_path, ranking="embeddings", **api.settings) as client:
        assert (await places(client, "Receipts"))[0][0] == "bill.txt"
        stats = await call(client, "document_stats")
    assert (read, api.texts) == ([], ["Receipts"])
    assert (stats["files"], stats["chunks"], stats["embedded"]) == (5, 6, 6)


@pytest.mark.fuzz
async def test_processes_share_one_index_and_go_on_after_a_kill(tmp_path, api):
    write(tmp_path, {f"{number}.txt": f"note {number}" for number in range(200)})
    own, host = set_up(tmp_path, **api.settings)
    program = """if True:
        import asyncio
        from missionlog.actors.settings import load
        from missionlog.actors.tools.docsearch import Host, build
        host = Host.alone(load())
        asyncio.run(build(host.settings.tools["docs"], host, lambda *_: asyncio.sleep(0)))
    """

    def start():
        return asyncio.create_subprocess_exec(sys.executable, "-c", program, cwd=tmp_path)

    api.stall, doomed = 2, await start()
    await api.stalled.wait()
    doomed.kill()
    await doomed.wait()
    api.stall, others = None, [await start(), await start()]
    stats = await build_with_bar(own, host)
    assert [await other.wait() for other in others] == [0, 0]
    assert stats.chunks == stats.embedded == len(api.texts) == 200


async def test_a_search_out_of_time_answers_and_the_next_goes_on(tmp_path, api, monkeypatch):
    write(tmp_path, {f"{number}.txt": f"note n{number}" for number in range(100)})
    embedding = Index._embed
    monkeypatch.setattr(Index, "_embed", lambda self, told, _: embedding(self, told, 0))
    async with serving(tmp_path, **api.settings) as client:
        found = await call(client, "search_documents", query="n99")
        assert "36 of 100 chunks" in found["note"]
        assert "99.txt" in [hit["file"] for hit in found["hits"]]
        assert (await places(client, "n99"))[0][0] == "99.txt"


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [((401, "Bad key"), "401: Bad key"), ((200, "<p>"), "one embedding"), (None, "set NO_KEY")],
)
async def test_without_embeddings_keywords_answer_and_say_why(tmp_path, api, refusal, cause):
    write(tmp_path, DOCUMENTS)
    api.refusal, key = refusal, None if refusal else "NO_KEY"
    async with serving(tmp_path, api_key_env=key, **api.settings) as client:
        found = await call(client, "search_documents", query="invoice")
    assert cause in found["note"] and found["hits"][0]["file"] == "bill.txt"


async def test_a_model_that_cannot_be_had_leaves_keywords(tmp_path, monkeypatch):
    write(tmp_path, DOCUMENTS)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    async with serving(tmp_path, model="no/such-model") as client:
        found = await call(client, "search_documents", query="invoice")
    assert "no/such-model cannot be used" in found["note"] and found["hits"]


async def test_an_agents_embeddings_are_recorded_without_their_key(tmp_path, api, monkeypatch):
    write(tmp_path, DOCUMENTS)
    monkeypatch.setenv("EMBEDDER", "correct-horse-battery")
    own = {"builtin": "docsearch", "path": "docs", "api_key_env": "EMBEDDER", **api.settings}

    async def agent(ctx):
        return await ctx.tool("docs.search_documents", {"query": "Invoices"})

    async with thinking(tmp_path, tools={"docs": own}, agent=agent) as live:
        body = await live.run(chain("agent"))
        found = json.loads(contents(body)["agent"])
        assert (found["hits"][0]["file"], found["note"]) == ("bill.txt", None)
        assert len(await exchanges(live, body["missionId"])) == 2
        assert b"correct-horse-battery" not in await everything(live)
    assert api.keys == ["Bearer correct-horse-battery"] * 2


def test_a_download_has_the_users_cache_and_passes_by_the_recorder(monkeypatch):
    monkeypatch.setenv("MISSIONLOG_USER_HOME", "/home/ada")
    monkeypatch.setenv("HTTPS_PROXY", "http://missionlog:ticket@127.0.0.1:1")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:2")
    given = embeddings._environment()
    assert (given["HOME"], given["HF_HUB_DISABLE_TELEMETRY"]) == ("/home/ada", "1")
    assert "HTTPS_PROXY" not in given and "http_proxy" in given


@pytest.mark.local_model
async def test_the_model_finds_meaning_across_languages(tmp_path, downloaded):
    write(tmp_path, DOCUMENTS | {"src/net.py": ""})  # a tunnel would be a fair answer too
    async with serving(tmp_path, ranking="embeddings") as client:
        for query, file in [
            ("How do I allow traffic through the firewall?", "ko.md"),
            ("외부 접속 허용하기", "ko.md"),
            ("청구서는 언제 오나요?", "bill.txt"),
        ]:
            assert (await places(client, query))[0][0] == file


@pytest.mark.skipif(not TORCH.exists(), reason="It needs PyTorch: run tests/install-model.")
@pytest.mark.local_model
async def test_the_encoder_agrees_with_transformers(tmp_path, downloaded):
    texts = ["Hello", KOREAN, "A text that is too long for the model. " * 100]
    program = """if True:
        import json, sys, torch, transformers
        tokenize = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
        model = transformers.AutoModel.from_pretrained(sys.argv[1], dtype=torch.float32)
        given = tokenize(
            sys.argv[2:], padding=True, truncation=True, max_length=512, return_tensors="pt"
        )
        print(json.dumps(torch.nn.functional.normalize(model(**given)[0][:, 0]).tolist()))
    """
    theirs = json.loads(
        subprocess.check_output([TORCH, "-c", program, Path(WEIGHTS).parent, *texts])
    )
    own, host = set_up(tmp_path)
    host.settings.home.create()
    async with aclosing(Index(own, host)) as index:
        assert np.abs(await index.model.embed(texts) - theirs).max() < 1e-3
