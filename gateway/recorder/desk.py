"""Finds the mission that an exchange belongs to, with a writer that knows its secrets."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakSet

from cachetools import LRUCache

from ...actors.link import Link
from ...actors.web.tickets import Ticket
from ...events.masking import Masker
from ...events.writer import Writer, note

_OUTSIDE = 5_000  # exchanges in one mission of traffic that belongs to no step
_LEARNED = 500  # secrets, such as cookies, that are sought in a mission's later traffic


@dataclass
class _File:
    writer: Writer
    fetched: dict[str, int] = field(default_factory=dict[str, int])  # `Ticket.secrets`, by step
    met: int = 0  # the writer's count of secrets when it last fetched them


class Desk:
    def __init__(self, link: Link, masker: Masker) -> None:
        self._link, self._masker = link, masker
        self._files: LRUCache[str, _File] = LRUCache(4_096)
        self._outside: dict[str, tuple[str, int]] = {}  # by agent: the mission, and its exchanges
        # An MCP server's stream is outside any step, and carries answers to the calls of many.
        self._bystanders: defaultdict[str, WeakSet[Writer]] = defaultdict(WeakSet)

    def _outside_mission(self, agent: str) -> str:
        mission, count = self._outside.get(agent, ("", _OUTSIDE))
        if count == _OUTSIDE:
            mission, count = secrets.token_hex(12), 0
            note(Writer(mission, self._link.submit, self._masker), f"Traffic of {agent}")
        self._outside[agent] = mission, count + 1
        return mission

    async def writer(self, ticket: Ticket) -> Writer:
        mission = ticket.mission or self._outside_mission(ticket.agent)
        file = self._files.get(mission)
        if file is None or file.writer.masker.learned > file.met + _LEARNED:
            file = self._files[mission] = _File(Writer(mission, self._link.attempt, self._masker))
        if ticket.secrets > file.fetched.get(ticket.path, 0):
            await file.writer.learn_secrets()
            file.fetched[ticket.path], file.met = ticket.secrets, file.writer.masker.learned
            for bystander in self._bystanders.get(ticket.agent, ()):
                bystander.masker.learn_from(file.writer.masker)
        if not ticket.mission:
            self._bystanders[ticket.agent].add(file.writer)
        return file.writer
