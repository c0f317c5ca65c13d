"""Folders as Windows, macOS and their archives leave them."""

import os
import unicodedata

import pytest
from missionlog.events.errors import InputError
from missionlog.serve.attachments import gather, misencoded


def names(folder, files, ignore=b""):
    (folder / ".gitignore").write_bytes(ignore)
    for name in files:
        (folder / name).touch()
    return [file["name"] for file in gather([folder])]


def test_what_is_ignored_or_hidden_stays_behind(tmp_path):
    ignore = "build\\\r\n비밀.txt\r\n".encode("utf-8-sig")
    private = unicodedata.normalize("NFD", "비밀.txt")
    files = ["a.txt", "a.txt:Zone.Identifier", "Thumbs.db", "~$a.docx", private]
    assert names(tmp_path, files, ignore) == ["a.txt"]


def test_text_that_a_model_cannot_read_is_named(tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp949"):
        (tmp_path / encoding).write_text("빵집", encoding)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    assert sorted(misencoded(gather([tmp_path]))) == ["cp949", "utf-16"]


def test_rules_that_cannot_be_read_stop_it(tmp_path):
    with pytest.raises(InputError, match=r"\.gitignore holds UTF-16"):
        names(tmp_path, ["keys.txt"], "keys.txt\r\n".encode("utf-16"))


def test_names_in_another_encoding_stay_apart(tmp_path):
    files = [os.fsdecode(name.encode("cp949")) for name in ("가.txt", "나.txt")]
    assert names(tmp_path, files) == ["%B0%A1.txt", "%B3%AA.txt"]
