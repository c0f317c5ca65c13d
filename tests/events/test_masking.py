"""Which text counts as a secret, and that masking can be undone."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from missionlog.events.masking import Masker

SECRET = "s3cr3t-value-0123456789"


@pytest.mark.parametrize(
    "text",
    [
        f'{{"api_key": "{SECRET}"}}',
        f'{{"ClientSecret":"{SECRET}"}} and again {SECRET}',
        f"Authorization: Bearer {SECRET}",
        f"https://host.example/v1?key={SECRET}&page=2",
        f"postgres://user:{SECRET}@host/db",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_secret_is_masked_in_text_and_in_json(text):
    masker = Masker(b"key")
    masked = masker.mask(text.encode())
    assert SECRET.encode() not in masked
    assert masker.unmask(masked, masker.found, in_json=False) == text.encode()
    assert SECRET.encode() not in Masker(b"key").mask_json(json.dumps([text]).encode())


def test_look_alikes_are_left_alone():
    data = json.dumps(
        {"max_tokens": "1" * 20, "next_page_token": SECRET, "Key": SECRET, "token": "word"}
    ).encode()
    assert json.loads(Masker(b"key").mask_json(data)) == json.loads(data)


def test_handles_are_stable_and_depend_on_the_key():
    data = f"Authorization: Bearer {SECRET}".encode()
    assert Masker(b"one").mask(data) == Masker(b"one").mask(data) != Masker(b"two").mask(data)


@given(
    st.recursive(
        st.text() | st.integers() | st.just(f"x {SECRET} y"),
        lambda inner: (
            st.lists(inner)
            | st.dictionaries(st.sampled_from(["password", "token", "note", SECRET]), inner)
        ),
        max_leaves=10,
    )
)
def test_any_json_comes_back_whole(value):
    masker = Masker(b"key")
    masker.learn([SECRET.encode()])
    masked = masker.mask_json(json.dumps(value, ensure_ascii=False).encode())
    assert SECRET.encode() not in masked
    assert json.loads(masker.unmask(masked, masker.found, in_json=True)) == value


def test_a_handle_is_not_masked_again():
    masker = Masker(b"key")
    once = masker.veil("http://h/f?api_key=abcdef123456&x=1")
    assert masker.veil(f"({once.partition('&')[0]}).") == f"({once.partition('&')[0]})."
    assert masker.mask_text(once) == once and "abcdef" not in once


@pytest.mark.parametrize(
    "value",
    [
        {"name": "DB_PASS", "value": SECRET},
        {"parts": [{"raw": base64.b64encode(f"DB_PASSWORD={SECRET}".encode()).decode()}]},
    ],
)
def test_a_secret_in_a_named_value_or_an_encoded_file_is_masked(value):
    data = json.dumps(value).encode()
    masker = Masker(b"key")
    masked = masker.mask_json(data)
    assert b"[secret:" in masked and SECRET.encode() not in masked
    assert masker.unmask(masked, masker.found, in_json=True) == data
