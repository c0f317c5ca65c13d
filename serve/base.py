"""What all commands share: the settings, the two ways to print, and ids from their starts."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from ..actors import settings
from ..events import Json
from ..events.errors import InputError, NotFoundError
from ..gateway import AsyncClient
from . import access, terminal

EXIT = {"completed": 0, "waiting": 3}


def _only(kind: str, prefix: str, ids: list[str]) -> str:
    if prefix in ids or (prefix and len(ids) == 1):
        return prefix if prefix in ids else ids[0]
    if not ids or not prefix:
        raise NotFoundError(f"No {kind}'s id starts with '{prefix}'.")
    raise InputError(f"More than one {kind}'s id starts with '{prefix}'. Give more of it.")


async def mission_id(client: AsyncClient, prefix: str) -> str:
    found = (await client.missions(limit=2, prefix=prefix))["missions"]
    return _only("mission", prefix, [mission["missionId"] for mission in found])


async def approval_id(client: AsyncClient, prefix: str) -> str:
    ids = [approval["id"] for approval in (await client.approvals())["approvals"]]
    # `…-1` is whole: once settled, it must not come to mean `…-17`.
    fits = [one for one in ids if (one == prefix if "-" in prefix else one.startswith(prefix))]
    if not fits and "-" in prefix:
        raise NotFoundError(f"Approval {prefix} does not wait: it is answered, or the id is wrong.")
    return _only("approval", prefix, fits)


async def find_held_ids(client: AsyncClient, prefixes: list[str]) -> list[str]:
    """Resolve each of `prefixes`: an entry's id, or a mission's for all that it has to settle."""
    entries = (await client.approvals())["approvals"]
    ids: list[str] = []
    for prefix in prefixes:
        held = [
            entry
            for entry in entries
            if entry["missionId"].startswith(prefix) and entry["reason"] != "approval"
        ]
        if held:
            _only("mission", prefix, list({entry["missionId"] for entry in held}))
            ids += [entry["id"] for entry in held]
        elif any(entry["id"] == prefix for entry in entries):
            ids.append(prefix)
        else:
            ids.append(await approval_id(client, prefix))
    return list(dict.fromkeys(ids))


async def session_id(client: AsyncClient, prefix: str) -> str:
    found = [one["session_id"] for one in (await client.sessions(10_000))["sessions"]]
    return _only("session", prefix, [one for one in found if one.startswith(prefix)])


class Base:
    def __init__(self, config: Path | None, as_json: bool) -> None:
        self._environment = dict(os.environ)  # as the user has it, without .env
        self._settings, self._json = settings.load(config), as_json

    def _look[T](self, prefix: str, act: Callable[[AsyncClient, str], Awaitable[T]]) -> T:
        """Act on the mission whose id starts so, with no need of a server."""

        async def look(client: AsyncClient) -> T:
            return await act(client, await mission_id(client, prefix))

        return access.read(self._settings, look)

    def _print(self, body: Json, for_people: Callable[[], object]) -> None:
        if self._json:
            terminal.as_json(body)
        else:
            for_people()
