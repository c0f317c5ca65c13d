"""Replaces secrets with stable keyed handles, and restores the exact bytes.

A handle names a secret whatever its encoding. A tag after it, such as `[as:json]`, names the
encoding of one occurrence. Text that has the form of a handle is escaped by giving it a handle.
"""

import base64
import binascii
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from itertools import accumulate
from typing import Any, cast

from .secret_detection import find_secrets, is_secret_field, is_weak_value, may_contain_secret
from .secret_encodings import (
    ENCODERS,
    RAW,
    decode_secret,
    escape_json,
    is_json_document,
    list_encoded_forms,
)
from .secret_index import MIN_PATTERN_BYTES, Occurrence, SecretIndex

# A plain word, such as `postgres`, is not searched for: the gaps would give the word away.
_WORD = re.compile(rb"[A-Za-z][a-z]{,11}")
# A weak declared secret is stored a second time with this prefix, which tells other processes.
_DECLARATION_PREFIX = b"\0declared\0"
_MAX_RECENT_PATTERN_COUNT = 4_096
_CONTEXT_BYTES = 8
_MIN_CONTEXT_BYTES = 4
_UNESCAPED_END = re.compile(rb'[^"\\\x00-\x1f]*\Z')
_UNESCAPED_START = re.compile(rb'[^"\\\x00-\x1f]*')

_ENCODED_FILE = re.compile(rb'"raw":\s*"([A-Za-z0-9+/]{16,}={0,2})"')
_LABEL_KEYS = ("name", "Name", "key", "Key")
_VALUE_KEYS = ("value", "Value")

_TAG_START = b"[as:"
_TAG = rf"\[as:({'|'.join(ENCODERS)})\]"
HANDLE_PATTERN = rf"\[secret[:-][0-9a-f]{{16}}\](?:\[as:(?:{'|'.join(ENCODERS)})\])?"
_ANY_HANDLE = re.compile(HANDLE_PATTERN.encode())
_STORED_HANDLE = re.compile(rf"\[secret:([0-9a-f]{{16}})\](?:{_TAG})?".encode())
_MODEL_HANDLE = re.compile(rf"\[secret-([0-9a-f]{{16}})\](?:{_TAG})?".encode())
_EITHER = re.compile(r"\[secret[:-]([0-9a-f]{16})\]")


def _get_handle(match: re.Match[bytes]) -> str:
    return f"[secret:{match[1].decode()}]"


def handles_in(data: bytes) -> list[str]:
    return list(set(map(_get_handle, _STORED_HANDLE.finditer(data))))


def find_model_handles(data: bytes) -> set[str]:
    """Return the handles that `data` holds in the form that models write, in the stored form."""
    return set(map(_get_handle, _MODEL_HANDLE.finditer(data)))


def is_handle(data: bytes) -> bool:
    return bool(_ANY_HANDLE.fullmatch(data))


def remove_encoding_tags(data: bytes) -> bytes:
    return _STORED_HANDLE.sub(rb"[secret:\1]", data)


def inert(text: str) -> str:
    """Handles in the form that models read and write, which reading the log does not expand."""
    return _EITHER.sub(r"[secret-\1]", text)


def live(text: str) -> str:
    return _EITHER.sub(r"[secret:\1]", text)


class Masker:
    """Masks for one piece of work. A secret that it meets once, it knows from then on."""

    def __init__(self, key: bytes, parent: Masker | None = None) -> None:
        self._key = key
        self._own = SecretIndex()
        # The first index is the root masker's, which holds the configured secrets.
        self._indexes: tuple[SecretIndex, ...] = (*(parent._indexes if parent else ()), self._own)
        # Two generations of the secrets that any masker with the same root has learned.
        self._recent: list[SecretIndex] = parent._recent if parent else [SecretIndex()] * 2
        self._copied_counts: dict[SecretIndex, int] = {}
        self._short_texts: dict[bytes, list[Occurrence]] = {}  # masked only as a whole text
        self.learned = 0
        self.found: dict[str, bytes] = {}  # by handle; these must be stored before the event
        self.veiled_handles: set[str] = set()  # that a model has been shown

    def fresh(self) -> Masker:
        return Masker(self._key, self)

    def widened(self) -> Masker:
        """One that also knows the latest secrets that this one's offspring have met."""
        masker = self.fresh()
        masker._indexes += tuple(dict.fromkeys(self._recent))
        return masker

    def digest(self, data: bytes, size: int = 8) -> str:
        return blake2b(data, key=self._key, digest_size=size).hexdigest()

    def _get_known(self, text: bytes) -> Occurrence | None:
        for index in self._indexes:
            if (known := index.get_occurrence(text)) and known.end - known.start == len(text):
                return known
        return None

    def _is_new(self, secret: bytes) -> bool:
        is_searchable = len(secret) >= MIN_PATTERN_BYTES and not _WORD.fullmatch(secret)
        return is_searchable and not self._get_known(secret) and not is_handle(secret)

    def learn(self, secrets: Iterable[bytes]) -> None:
        for secret in secrets:
            if secret.startswith(_DECLARATION_PREFIX):
                self._add_declared(secret.removeprefix(_DECLARATION_PREFIX))
                continue
            if not self._is_new(secret):
                continue
            if len(self._recent[0]) >= _MAX_RECENT_PATTERN_COUNT:
                self._recent[:] = SecretIndex(), self._recent[0]
            for form, encoding in list_encoded_forms(secret).items():
                occurrence = Occurrence(0, len(form), secret, encoding)
                self._own.add_pattern(form, occurrence)
                self._recent[0].add_pattern(form, occurrence)
            self.learned += 1

    def learn_detected(self, secrets: Iterable[bytes]) -> None:
        """Learn values that may be false positives, except those that are ordinary text."""
        self.learn(secret for secret in secrets if not is_weak_value(secret))

    def learn_declared(self, secret: bytes) -> None:
        """Learn a value that its type declares secret, however weak it is."""
        if not is_weak_value(secret):
            self.learn([secret])
        elif secret:
            self._add_declared(secret)
            handle = self.get_declaration_handle(f"[secret:{self.digest(secret)}]")
            self.found[handle] = _DECLARATION_PREFIX + secret

    def _add_declared(self, secret: bytes) -> None:
        if secret and not self._get_known(secret):
            for form, encoding in list_encoded_forms(secret).items():
                self._own.add_pattern(form, Occurrence(0, len(form), secret, encoding))
            self.learned += 1

    def get_declaration_handle(self, handle: str) -> str:
        """Return the handle that is stored if the secret of `handle` is weak and declared."""
        return f"[secret:{self.digest(_DECLARATION_PREFIX + handle.encode())}]"

    def learn_from(self, other: Masker) -> None:
        for index in other._indexes:
            if index not in self._indexes:
                start_index = self._copied_counts.get(index, 0)
                self._copied_counts[index] = self._own.add_patterns_from(index, start_index)

    def keep(self, secrets: Iterable[bytes]) -> None:
        """Learn these, and store them with the next event, so that others can learn them too."""
        self.learn(new := list(filter(self._is_new, secrets)))
        for secret in new:
            self.handle(secret)

    def keep_encoded(self, data: bytes) -> None:
        """Before data is sent in base64. If it holds a secret, all of that counts as one."""
        if self.mask(data) != data:
            self.keep([base64.b64encode(data)])

    def _keep_encoded_files(self, data: bytes) -> None:
        """A2A carries a file as base64 in a JSON field `raw`."""
        for match in _ENCODED_FILE.finditer(data):
            with suppress(binascii.Error):
                self.keep_encoded(base64.b64decode(match[1]))

    def has_configured_secret(self, data: bytes) -> bool:
        return self._indexes[0].has_match(data)

    def begins_a_secret(self, text: bytes) -> bool:
        """Whether the text ends with the first part of a secret that is known."""
        return any(index.has_partial_match(text) for index in self._indexes)

    def _may_need_masking(self, data: bytes, escape: bool) -> bool:
        if b'"raw"' in data:
            self._keep_encoded_files(data)
        for index in self._indexes:
            if index.has_match(data):
                return True
        return (escape and b"[secret:" in data) or may_contain_secret(data)

    def handle(self, secret: bytes) -> bytes:
        handle = f"[secret:{self.digest(secret)}]"
        self.found[handle] = secret
        return handle.encode()

    def _detect(self, data: bytes) -> list[Occurrence]:
        """Return the secrets that the detector finds in `data`, and learn them."""
        occurrences: list[Occurrence] = []
        for span in find_secrets(data):
            start, end = _align_to_characters(data, span.start, span.end)
            known = self._get_known(data[start:end])
            secret, encoding = known[2:] if known else decode_secret(data, start, end)
            occurrences.append(Occurrence(start, end, secret, encoding))
        self.learn_detected(one.secret for one in occurrences)
        return occurrences

    def _find_known(self, data: bytes) -> list[Occurrence]:
        occurrences = [one for index in self._indexes for one in index.find_occurrences(data)]
        if occurrences and b"[secret" in data:
            occurrences = _remove_inside_handles(data, occurrences)
        return occurrences + self._short_texts.get(data, []) if self._short_texts else occurrences

    def mask(
        self, data: bytes, pieces: Sequence[tuple[int, int]] = (), *, escape: bool = False
    ) -> bytes:
        """`pieces` are spans that a reader joins into one text, so a secret may lie across them.

        With `escape`, `unmask` returns exactly `data`. Without it, the handles in `data` are kept.
        """
        joined = b"".join([data[start:end] for start, end in pieces]) if pieces else b""
        if not (
            self._may_need_masking(data, escape)
            or (joined and self._may_need_masking(joined, False))
            or (self._short_texts and data in self._short_texts)
        ):
            return data
        occurrences = self._detect(data)
        if joined:
            spans = _map_to_pieces(self._detect(joined) + self._find_known(joined), pieces)
            occurrences += [self._identify_span(data, start, end) for start, end in spans]
        return self._replace(data, occurrences, escape)

    def _identify_span(self, data: bytes, start: int, end: int) -> Occurrence:
        known = self._get_known(text := data[start:end])
        return Occurrence(start, end, *(known[2:] if known else (text, RAW)))

    def _replace(self, data: bytes, detected: list[Occurrence], escape: bool) -> bytes:
        occurrences = detected + self._find_known(data)
        if escape and b"[secret:" in data:
            spans = (match.span() for match in _STORED_HANDLE.finditer(data))
            occurrences += [Occurrence(start, end, data[start:end], RAW) for start, end in spans]
        elif not escape and occurrences and b"[secret" in data:
            occurrences = list(_exclude_handles(data, occurrences))
        parts: list[bytes] = []
        offset = 0
        for start, end, secret, encoding in sorted(occurrences, key=lambda one: (one[0], -one[1])):
            if end <= offset:
                continue
            if start < offset:
                start, secret, encoding = offset, data[offset:end], RAW
            parts += data[offset:start], self.handle(secret)
            if encoding != RAW or data.startswith(_TAG_START, end):
                parts.append(b"%s%s]" % (_TAG_START, encoding.encode()))
            offset = end
        return b"".join([*parts, data[offset:]])

    def mask_text(self, text: str, *, escape: bool = False) -> str:
        masked = self.mask(text.encode(errors="backslashreplace"), escape=escape)
        return masked.decode(errors="backslashreplace")

    def mask_json(self, data: bytes, *, escape: bool = False) -> bytes:
        """Mask inside the strings only, so that the result is still JSON."""
        if not self._short_texts and not self._may_need_masking(data, escape):
            return data
        value = json.loads(data)
        detected: dict[bytes, list[Occurrence]] = {}
        masked: dict[bytes, bytes] = {}

        def detect(text: bytes, name: str) -> bytes:
            if is_secret_field(name, text):
                self.learn_detected([text])
            elif text not in detected:
                detected[text] = self._detect(text) if may_contain_secret(text) else []
            return text

        def replace(text: bytes, name: str) -> bytes:
            if is_secret_field(name, text):
                return self._replace(text, [self._identify_span(text, 0, len(text))], escape)
            if text not in masked:
                masked[text] = self._replace(text, detected[text], escape)
            return masked[text]

        # Two passes, since a secret can stand in plain text before the field that names it.
        map_strings(value, detect)
        return json.dumps(map_strings(value, replace), ensure_ascii=False).encode()

    def _convert_for_model(self, masked: str) -> str:
        if "[secret" in masked:
            masked = inert(masked)
            self.veiled_handles |= find_model_handles(masked.encode())
        return masked

    def veil(self, text: str) -> str:
        """Text as a model may see it."""
        return self._convert_for_model(self.mask_text(text, escape=True))

    def veil_json(self, data: bytes) -> str:
        return self._convert_for_model(self.mask_json(data, escape=True).decode())

    def unmask(self, data: bytes, secrets: Mapping[str, bytes], in_json: bool) -> bytes:
        """Replace the stored handles that are in `secrets`."""
        return self._restore(data, _STORED_HANDLE, secrets, in_json)

    def unveil(
        self, data: bytes, secrets: Mapping[str, bytes], inputs: Iterable[bytes] | None = None
    ) -> bytes:
        """Replace the handles that a model wrote and that are in `secrets`. JSON stays valid.

        `inputs` are the true texts that the model read, if they are known.
        """
        if b"[secret-" in data and is_json_document(data):
            data = _add_json_tags(data, secrets, inputs)
        return self._restore(data, _MODEL_HANDLE, secrets, False)

    def _restore(
        self, data: bytes, pattern: re.Pattern[bytes], secrets: Mapping[str, bytes], in_json: bool
    ) -> bytes:
        restored, occurrences = _substitute(data, pattern, secrets, in_json)
        self.learn(one for one in secrets.values() if one.startswith(_DECLARATION_PREFIX))
        self.learn_detected(one.secret for one in occurrences)
        for occurrence in occurrences:
            if not self._get_known(occurrence.secret) and not is_handle(occurrence.secret):
                self._learn_context(restored, occurrence, in_json)
        return restored

    def _learn_context(self, data: bytes, occurrence: Occurrence, in_json: bool) -> None:
        """A weak value is masked again next to the same text, even if no name marks it there."""
        start, end, secret, encoding = occurrence
        text = data[start:end]
        if in_json and text != ENCODERS[encoding](secret):
            return
        before = data[max(start - _CONTEXT_BYTES, 0) : start]
        after = data[end : end + _CONTEXT_BYTES]
        contexts = [] if in_json else [(before, after)]
        # This part of the context is the same inside a JSON string.
        matches = _UNESCAPED_END.search(before), _UNESCAPED_START.match(after)
        contexts.append(cast(Any, tuple(match[0] if match else b"" for match in matches)))
        for before, after in contexts:
            if len(before + after) >= max(_MIN_CONTEXT_BYTES, MIN_PATTERN_BYTES - len(text)):
                shifted = Occurrence(len(before), len(before) + len(text), secret, encoding)
                self._own.add_pattern(before + text + after, shifted)
        if not in_json and len(data) - len(text) < MIN_PATTERN_BYTES:
            self._short_texts.setdefault(data, []).append(occurrence)

    def unmask_for_caller(self, data: bytes, secrets: Mapping[str, bytes], in_json: bool) -> bytes:
        """Like `unmask`, but configured secrets and known credential formats keep their handles."""
        restored, occurrences = _substitute(data, _STORED_HANDLE, secrets, in_json)
        # Some formats are recognized only next to their vendor's name.
        spans = [span for span in find_secrets(restored) if span.is_known_format]
        ends = [span.end for span in spans]
        withheld = {
            one.secret
            for one in occurrences
            if (index := bisect_right(ends, one.start)) < len(spans)
            and spans[index].start < one.end
        }
        allowed = {
            handle: secret
            for handle, secret in secrets.items()
            if secret not in withheld
            and not self.has_configured_secret(secret)
            and not any(span.is_known_format for span in find_secrets(secret))
        }
        return _substitute(data, _STORED_HANDLE, allowed, in_json)[0]


def _substitute(
    data: bytes, pattern: re.Pattern[bytes], secrets: Mapping[str, bytes], in_json: bool
) -> tuple[bytes, list[Occurrence]]:
    """Return `data` with its handles replaced, and where the secrets are in the result."""
    restored, offset = bytearray(), 0
    occurrences: list[Occurrence] = []
    for match in pattern.finditer(data):
        if (secret := secrets.get(_get_handle(match))) is None:
            continue
        encoding = match[2].decode() if match[2] else RAW
        text = ENCODERS[encoding](secret)
        restored += data[offset : match.start()]
        start = len(restored)
        restored += escape_json(text) if in_json else text
        occurrences.append(Occurrence(start, len(restored), secret, encoding))
        offset = match.end()
    return bytes(restored) + data[offset:], occurrences


def _add_json_tags(
    data: bytes, secrets: Mapping[str, bytes], inputs: Iterable[bytes] | None
) -> bytes:
    """Tag the model handles in a JSON document whose secrets are not yet JSON-escaped."""
    documents = None if inputs is None else list(filter(is_json_document, inputs))

    @cache
    def select_encoding(secret: bytes, encoding: str) -> str:
        text = ENCODERS[encoding](secret)
        if not is_json_document(b'"%s"' % text) or b"\n" in text or b"\r" in text:
            escaped = "json" if encoding == RAW else f"{encoding}-json"
            with suppress(KeyError, UnicodeDecodeError):  # JSON cannot hold a binary secret
                ENCODERS[escaped](secret)
                return escaped
            return encoding
        # A backslash is an escape already only if the secret was read from JSON in this form.
        if encoding == RAW and b"\\" in text and documents is not None:
            return RAW if any(text in document for document in documents) else "json"
        return encoding

    def add_tag(match: re.Match[bytes]) -> bytes:
        if (secret := secrets.get(_get_handle(match))) is None:
            return match[0]
        encoding = select_encoding(secret, match[2].decode() if match[2] else RAW)
        return b"[secret-%s][as:%s]" % (match[1], encoding.encode())

    return _MODEL_HANDLE.sub(add_tag, data)


def _remove_inside_handles(data: bytes, occurrences: list[Occurrence]) -> list[Occurrence]:
    """A weak secret, such as `1234`, can be part of a handle by chance."""
    handles = [match.span() for match in _ANY_HANDLE.finditer(data)]
    starts = [start for start, _ in handles]
    return [
        one
        for one in occurrences
        if not (index := bisect_left(starts, one.start)) or handles[index - 1][1] < one.end
    ]


def _align_to_characters(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Widen a span that splits a UTF-8 sequence, so that the text around it stays valid."""
    min_start, max_end = max(start - 3, 0), min(end + 3, len(data))
    while start > min_start and data[start] & 0xC0 == 0x80:
        start -= 1
    while end < max_end and data[end] & 0xC0 == 0x80:
        end += 1
    return start, end


def _exclude_handles(data: bytes, occurrences: list[Occurrence]) -> Iterator[Occurrence]:
    """Split occurrences around the handles in `data`, since `unmask` expands one level only."""
    handles = [match.span() for match in _ANY_HANDLE.finditer(data)]
    ends = [end for _, end in handles]
    for occurrence in occurrences:
        start, end = occurrence[:2]
        index = bisect_right(ends, start)
        while index < len(handles) and (handle := handles[index])[0] < end:
            if start < handle[0]:
                yield Occurrence(start, handle[0], data[start : handle[0]], RAW)
            start, index = handle[1], index + 1
        if start == occurrence.start:
            yield occurrence
        elif start < end:
            yield Occurrence(start, end, data[start:end], RAW)


def _map_to_pieces(
    occurrences: list[Occurrence], pieces: Sequence[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    """Where spans of the joined pieces lie in the whole."""
    starts = list(accumulate((end - start for start, end in pieces), initial=0))
    for first, last, _, _ in occurrences:
        for index in range(bisect_right(starts, first) - 1, bisect_left(starts, last)):
            start, end = pieces[index]
            if start < end:
                shift = start - starts[index]
                yield max(start, first + shift), min(end, last + shift)


def map_strings(value: Any, change: Callable[[bytes, str], bytes], name: str = "") -> Any:
    """Apply `change(text, field_name)` to each string of a JSON value, keys included."""
    if isinstance(value, str):
        return change(value.encode(), name).decode()
    if isinstance(value, list):
        return [map_strings(item, change, name) for item in cast(list[Any], value)]
    if isinstance(value, dict):
        fields = cast(dict[str, Any], value)
        # As in {"name": "DB_PASS", "value": ...}
        labels = (fields.get(key) for key in _LABEL_KEYS)
        label = next((one for one in labels if isinstance(one, str)), None)
        return {
            map_strings(key, change): map_strings(
                item, change, label if label and key in _VALUE_KEYS else key
            )
            for key, item in fields.items()
        }
    return value
