"""The index as one process holds it in memory, and the ranking of its chunks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .answers import Hit
from .chunks import Chunk
from .keywords import Keywords

type Vectors = NDArray[np.float32]

_KEYWORDS = 0.2  # their share of a mix; from 0.1 to 0.3 the benchmark's recall is much the same


def _spread(scores: Vectors) -> Vectors:
    """From 0 to 1, so that unlike scores can be added."""
    low, high = scores.min(), scores.max()
    return (scores - low) / (high - low) if high > low else np.ones_like(scores)


@dataclass(frozen=True)
class Snapshot:
    stamps: dict[str, str]
    problems: dict[str, str]  # of the files that could not be read at all
    partly_read: dict[str, str]
    encodings: dict[str, str]
    chunks: list[tuple[str, Chunk]]  # each with its file; those that have a vector come first
    keywords: Keywords
    vectors: Vectors

    @property
    def unembedded(self) -> int:
        return len(self.chunks) - len(self.vectors)

    def best(self, words: str | None, meaning: Vectors | None, limit: int) -> list[Hit]:
        scores = np.zeros(len(self.chunks), np.float32)
        share = 0
        if words and (matched := self.keywords.scores(words)).any():
            scores, share = matched / matched.max(), _KEYWORDS
        if meaning is not None:
            mixed = scores[: len(self.vectors)]  # the others stand on their keywords alone
            mixed *= share
            mixed += _spread(self.vectors @ meaning) * (1 - share)
        # Most scores may be 0, and a partition is slow among equals.
        rows = np.flatnonzero(scores > 0)
        if len(rows) > limit:
            rows = rows[np.argpartition(scores[rows], -limit)[-limit:]]
        return [
            Hit(file=file, score=round(float(scores[row]), 3), **chunk._asdict())
            for row in sorted(map(int, rows), key=lambda row: (-scores[row], row))
            for file, chunk in [self.chunks[row]]
        ]
