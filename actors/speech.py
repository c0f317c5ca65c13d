"""The latest text that models have streamed, kept in the scribe's memory for those who listen."""

from collections import deque
from itertools import takewhile

from cachetools import LRUCache

from ..events.requests import Said, Say


class Speech:
    def __init__(self, log_time: int) -> None:
        self._said: LRUCache[str, deque[Said]] = LRUCache(512)
        self._number = log_time * 1000  # so that it rises across a restart

    def add(self, say: Say, after: int) -> None:
        self._number += 1
        if say.mission not in self._said:
            self._said[say.mission] = deque(maxlen=512)
        self._said[say.mission].append(Said(self._number, after, say))

    def since(self, mission: str, heard: int) -> list[Said]:
        latest = reversed(self._said.get(mission, ()))
        return list(takewhile(lambda said: said.number > heard, latest))[::-1]
