"""Ranks chunks by the words that they share with a query, with BM25."""

import re
import unicodedata
import zlib
from functools import lru_cache
from typing import Any, cast

import numpy as np
import snowballstemmer
from numpy.typing import NDArray

_UNSPACED = "\uac00-\ud7a3\u3040-\u30ff\u3400-\u9fff"  # Hangul, kana and Han
_WORD = re.compile(rf"[{_UNSPACED}]+|[^\W{_UNSPACED}]+")
_JOINT = re.compile(r"_|(?<=[a-z0-9])(?=[A-Z])")
_K1, _B = 1.2, 0.75


@lru_cache(100_000)
def _terms_of(word: str) -> bytes:
    if re.match(f"[{_UNSPACED}]", word):
        # Korean joins particles to words. Pairs of syllables match without a dictionary.
        found = [word[0], *(word[at : at + 2] for at in range(len(word) - 1))]
    else:
        parts = dict.fromkeys(part.casefold() for part in (word, *_JOINT.split(word)) if part)
        stemmer = cast(Any, snowballstemmer).stemmer("english")  # threads cannot share one
        found = cast(list[str], stemmer.stemWords(list(parts)))
    return b"".join(zlib.crc32(term.encode()).to_bytes(4, "little") for term in found)


def terms(text: str) -> bytes:
    """Each is a hash of four bytes, so that no vocabulary has to be kept."""
    return b"".join(map(_terms_of, _WORD.findall(unicodedata.normalize("NFKC", text))))


class Keywords:
    def __init__(self, chunks: list[bytes]) -> None:
        """Takes each chunk's `terms`, and weighs them all now so that a search only adds."""
        self._count = len(chunks)
        lengths = np.array([len(chunk) // 4 for chunk in chunks], np.int64)
        pairs = np.frombuffer(b"".join(chunks), "<u4").astype(np.uint64) << np.uint64(32)
        pairs |= np.repeat(np.arange(self._count, dtype=np.uint64), lengths)
        pairs, times = np.unique(pairs, return_counts=True)
        self._terms = (pairs >> np.uint64(32)).astype(np.uint32)
        self._rows = pairs.astype(np.uint32)
        relative = lengths[self._rows] * self._count / max(int(lengths.sum()), 1)
        self._weights = (times / (times + _K1 * (1 - _B + _B * relative))).astype(np.float32)

    def scores(self, query: str) -> NDArray[np.float32]:
        scores = np.zeros(self._count, np.float32)
        sought = np.unique(np.frombuffer(terms(query), "<u4"))
        starts, ends = self._terms.searchsorted(sought), self._terms.searchsorted(sought, "right")
        for start, end in zip(starts, ends, strict=True):
            rarity = np.float32(np.log((self._count + 1) / (end - start + 0.5)))
            np.add.at(scores, self._rows[start:end], self._weights[start:end] * rarity)
        return scores
