"""Searches text for many known secrets, in time that does not grow with their number."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import compress, count
from sys import byteorder
from typing import NamedTuple

MIN_PATTERN_BYTES = 8  # one machine word, by which patterns are indexed
# Up to this count, one `bytes.find` per pattern is faster than one lookup per byte of text.
_MAX_DIRECT_SEARCH_COUNT = 64
_MAX_PREFIX_BYTES = 256
_MIN_INFIX_BYTES = 4  # a shorter pattern matches only as a whole word


class Occurrence(NamedTuple):
    """`secret`, in `encoding`, occupies the bytes from `start` to `end`."""

    start: int
    end: int
    secret: bytes
    encoding: str


def _is_whole_word(data: bytes, offset: int, length: int) -> bool:
    before, after = data[max(offset - 1, 0) : offset], data[offset + length : offset + length + 1]
    return not before.isalnum() and not after.isalnum()


def _match_each(data: bytes, patterns: list[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield matches that cover every occurrence. Most of those that overlap are skipped."""
    for pattern in filter(data.__contains__, patterns):
        offset, previous = -1, -len(pattern)
        while (offset := data.find(pattern, offset + 1)) >= 0:
            yield offset, pattern
            period = offset - previous
            period_count = len(pattern) // period if period < len(pattern) else 0
            while period_count:
                if data.startswith(pattern, offset + period_count * period):
                    offset += period_count * period
                    yield offset, pattern
                else:
                    period_count //= 2
            previous = offset


class SecretIndex:
    """Patterns are only added, so one thread may search while another adds."""

    __slots__ = (
        "_buckets",
        "_lengths",
        "_occurrences",
        "_patterns",
        "_short_lengths",
        "_sorted_patterns",
    )

    def __init__(self) -> None:
        self._occurrences: dict[bytes, Occurrence] = {}
        self._patterns: list[bytes] = []
        self._buckets: dict[int, list[bytes]] = {}  # the patterns, by their first word
        # For each prefix of 8, 16, 32... bytes: the pattern lengths below twice the prefix length.
        self._lengths: dict[bytes, tuple[int, ...]] = {}
        self._short_lengths: frozenset[int] = frozenset()  # below `MIN_PATTERN_BYTES`
        self._sorted_patterns: list[bytes] = []  # updated on demand

    def __len__(self) -> int:
        return len(self._patterns)

    def get_occurrence(self, pattern: bytes) -> Occurrence | None:
        return self._occurrences.get(pattern)

    def add_pattern(self, pattern: bytes, occurrence: Occurrence) -> None:
        """`occurrence` is relative to `pattern`, which may include text around the secret."""
        if pattern in self._occurrences:
            return
        self._occurrences[pattern] = occurrence
        size, length = MIN_PATTERN_BYTES, len(pattern)
        if length < size:
            self._short_lengths |= {length}
        else:
            while size * 2 <= length:
                self._lengths.setdefault(pattern[:size], ())
                size *= 2
            if length not in (lengths := self._lengths.get(pattern[:size], ())):
                self._lengths[pattern[:size]] = (*lengths, length)
            word = int.from_bytes(pattern[:MIN_PATTERN_BYTES], byteorder)
            self._buckets.setdefault(word, []).append(pattern)
        self._patterns.append(pattern)

    def add_patterns_from(self, other: SecretIndex, start_index: int) -> int:
        """Copy the patterns of `other` from `start_index` on, and return the next such index."""
        patterns = other._patterns[start_index:]
        for pattern in patterns:
            self.add_pattern(pattern, other._occurrences[pattern])
        return start_index + len(patterns)

    def has_match(self, data: bytes) -> bool:
        if len(self._patterns) > _MAX_DIRECT_SEARCH_COUNT:
            return any(self._match_by_word(data))
        for pattern in self._patterns:  # noqa: SIM110 - any() is slower on this hot path
            if pattern in data:
                return True
        return False

    def find_occurrences(self, data: bytes) -> Iterator[Occurrence]:
        is_small = len(self._patterns) <= _MAX_DIRECT_SEARCH_COUNT
        matches = _match_each(data, self._patterns) if is_small else self._match_by_word(data)
        for offset, pattern in matches:
            if len(pattern) >= _MIN_INFIX_BYTES or _is_whole_word(data, offset, len(pattern)):
                start, end, secret, encoding = self._occurrences[pattern]
                yield Occurrence(offset + start, offset + end, secret, encoding)

    def _match_by_word(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Read `data` as words at each alignment, which keeps the loop over its bytes in C."""
        for length in self._short_lengths:
            for offset in range(len(data) - length + 1):
                if (pattern := data[offset : offset + length]) in self._occurrences:
                    yield offset, pattern
        view, size = memoryview(data), MIN_PATTERN_BYTES
        # The bytes that lookups may hash for a bucket, before a direct search becomes cheaper.
        budgets: dict[int, int] = {}
        for shift in range(min(size, len(data) - size + 1)):
            words = view[shift : len(data) - (len(data) - shift) % size].cast("Q")
            for index in compress(count(), map(self._buckets.__contains__, words)):
                offset, bucket = shift + index * size, self._buckets[word := words[index]]
                if (budget := budgets.get(word, len(data) * len(bucket))) < 0:
                    continue
                for candidate in self._iterate_candidates(data, offset):
                    budget -= len(candidate)
                    if candidate in self._occurrences:
                        yield offset, candidate
                budgets[word] = budget
                if budget < 0:
                    yield from _match_each(data, bucket)

    def _iterate_candidates(self, data: bytes, offset: int) -> Iterator[bytes]:
        """Yield the slices at `offset` that may be patterns."""
        size = MIN_PATTERN_BYTES
        while offset + size <= len(data):
            if (lengths := self._lengths.get(prefix := data[offset : offset + size])) is None:
                return
            yield prefix
            yield from (data[offset : offset + length] for length in lengths if length > size)
            size *= 2

    def has_partial_match(self, text: bytes) -> bool:
        """Return whether `text` ends with a proper prefix of a pattern."""
        patterns = self._sorted_patterns
        for pattern in self._patterns[len(patterns) :]:
            insort(patterns, pattern)
        for start in range(len(text)) if patterns else ():
            prefix = text[start : start + _MAX_PREFIX_BYTES]
            index = bisect_left(patterns, prefix)
            while index < len(patterns) and (pattern := patterns[index]).startswith(prefix):
                if len(pattern) > len(text) - start and pattern.startswith(text[start:]):
                    return True
                index += 1
        return False
