"""Masking is exactly reversible, gives a secret one handle, and takes linear time."""

import json
import math
import time
from contextlib import closing
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from missionlog.events.exact_json import dump_exactly, load_tagged
from missionlog.events.masking import Masker, handles_in
from missionlog.events.vault import Vault
from pydantic import BaseModel, SecretStr

SECRET = 'p@ss/w"rd\n01234 é'
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{'MIIB' * 16}\nAAAA\n-----END RSA PRIVATE KEY-----"
HANDLE = Masker(b"key").handle(SECRET.encode()).decode()
FRAGMENTS = [SECRET, quote(SECRET), json.dumps(SECRET), HANDLE, HANDLE.replace(":", "-"), PEM]
FRAGMENTS += ["[as:json]", "[as:raw]", "&password=", '"password": "', '"', "\\", "é", "%40", "x"]


def create_masker():
    masker = Masker(b"key").fresh()
    masker.keep([SECRET.encode()])
    return masker


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS)).map("".join))
def test_any_text_round_trips(text):
    masker = create_masker()
    masked = masker.mask(data := text.encode(), escape=True)
    assert masker.unmask(masked, masker.found, in_json=False) == data
    value = {"password": text, "note": [text], text: 1}
    masked = masker.mask_json(json.dumps(value, ensure_ascii=False).encode(), escape=True)
    assert json.loads(masker.unmask(masked, masker.found, in_json=True)) == value


def test_a_secret_has_one_handle_in_every_encoding():
    masker = create_masker()
    text = f"{SECRET} {json.dumps(SECRET)} {json.dumps(json.dumps(SECRET))} {quote(SECRET)}"
    assert handles_in(masker.mask(text.encode())) == [HANDLE]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (json.dumps({"key": PEM}), PEM),
        (json.dumps(json.dumps({"key": PEM})), PEM),
        ("postgres://app:s3cr%40t-0123@db/app", "s3cr@t-0123"),
    ],
)
def test_a_secret_that_is_first_seen_encoded_is_stored_decoded(text, expected):
    masker = Masker(b"key")
    masked = masker.mask(text.encode())
    assert list(masker.found.values()) == [expected.encode()]
    assert masker.unmask(masked, masker.found, in_json=False) == text.encode()


@pytest.mark.parametrize("template", ["The password is {}.", "{}"])
def test_a_restored_short_secret_is_masked_again(template):
    masker = Masker(b"key")
    handle = masker.handle(b"hunter2").decode()
    restored = masker.unveil(template.format(handle.replace(":", "-")).encode(), masker.found)
    assert restored.decode() == template.format("hunter2")
    assert masker.mask(restored).decode() == template.format(handle)


def measure_cpu_seconds(secret_count):
    masker, start = Masker(b"key").fresh(), time.process_time()
    rows = [{"password": f"pw-{index:06}-x7Qz", "n": f"r{index}"} for index in range(secret_count)]
    assert b"x7Qz" not in masker.mask_json(json.dumps(rows).encode())
    for index in range(secret_count):
        masker.learn([secret := b"next-%06d-x7Qz" % index])
        assert b"x7Qz" not in masker.mask(b"It is %s." % secret)
    return time.process_time() - start


def test_time_is_linear_in_the_number_of_secrets():
    assert measure_cpu_seconds(5_000) < 30 * measure_cpu_seconds(500)


class Login(BaseModel):
    value: SecretStr
    scores: dict[int | str, float]


def test_a_result_round_trips_as_valid_json():
    secrets, scores = [], {1: math.inf, "1": 2.0}
    result = [Login(value="abc", scores=scores), {"$float": "1"}, math.nan]
    text, has_tags = dump_exactly(result, secrets.append, allow_tags=True)
    json.loads(text, parse_constant=pytest.fail)
    login, literal, nan = load_tagged(text)
    assert (login, literal) == ({"value": "abc", "scores": scores}, {"$float": "1"})
    assert has_tags and math.isnan(nan) and secrets == [b"abc"]


@pytest.mark.parametrize(
    ("value", "message"),
    [({"x": [math.nan]}, r"value\['x'\]\[0\] is NaN"), ({1: "a", "1": "b"}, 'two keys.*"1"')],
)
def test_an_output_that_json_would_change_is_refused_by_name(value, message):
    with pytest.raises(ValueError, match=message):
        dump_exactly(value, print, allow_tags=False)


def test_the_recorder_fetches_only_the_secrets_that_are_new(tmp_path):
    with closing(Vault(tmp_path)) as vault:
        vault.keep([("a", "1", b"first")])
        version, secrets = vault.reveal_since("a", -1)
        vault.keep([("a", "2", b"second"), ("b", "3", b"other")])
        assert (secrets, vault.reveal_since("a", version)) == ([b"first"], (2, [b"second"]))
        assert vault.reveal_since("a", 2) == (2, [])
    with closing(Vault(tmp_path)) as restarted:
        assert restarted.reveal_since("a", version) == (2, [b"first", b"second"])


@pytest.mark.parametrize("secret", ["LEAKa'b\"9x", "LEAKpäss'91", "LEAK\x01\\ä9xyz"])
def test_a_secret_is_masked_in_python_literals(secret):
    masker = Masker(b"key")
    masker.keep([secret.encode()])
    text = f"{secret!r} {secret!a} {secret.encode()} {secret + '"'!r}"
    for data in text.encode(), json.dumps(text).encode():
        masked = masker.mask(data, escape=True)
        assert b"LEAK" not in masked and len(handles_in(masked)) == 1
        assert masker.unmask(masked, masker.found, in_json=False) == data


@pytest.mark.parametrize("other_count", [0, 300])
def test_periodic_secrets_and_shared_prefixes_are_searched_quickly(other_count):
    masker = Masker(b"key")
    others = [b"Zq81kQp0" + b"7" * length + b"x" for length in range(other_count)]
    masker.learn([b"aB3x" * 20_000, *others])
    data = b" ".join([b"aB3x" * 50_001, *others, b"Zq81kQp0 " * 10_000])
    start = time.process_time()
    masked = masker.mask(data, escape=True)
    assert time.process_time() - start < 1
    assert b"aB3x" not in masked and b"Zq81kQp07" not in masked
    assert masker.unmask(masked, masker.found, in_json=False) == data
