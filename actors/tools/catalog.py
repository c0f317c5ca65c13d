"""What is known of a tool, who may use it, and what a model calls it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self
from zlib import crc32

from ...events.model import Effect
from ..kinds import Equipped
from .settings import ToolSettings

CHECK = "missionlog/check"  # on a tool: it has one. On a call: only tell whether it happened
NOT_APPLIED = "missionlog/not-applied"  # on an error result of a built-in server: nothing changed


@dataclass(frozen=True)
class Tool:
    server: str
    name: str
    description: str
    schema: dict[str, Any]
    effect: Effect
    approval: bool
    visibility: Sequence[str]  # of `model` and `app`
    view: str | None  # the `ui://` resource that shows its results
    checks: bool = False
    # Whether a model reads `render_result`, and not `text_of`. A list journaled in formats 1 to 3
    # lacks it, so that step's observations stay equal. A built-in server's text is complete.
    full_results: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.server}.{self.name}"

    @classmethod
    def listed(cls, server: str, own: ToolSettings, entry: dict[str, Any]) -> Self:
        hints, meta = entry.get("annotations", {}), entry.get("_meta", {})
        ui: dict[str, Any] = meta["ui"] if isinstance(meta.get("ui"), dict) else {}
        effect: Effect = "idempotent" if hints.get("idempotentHint") else "write"
        effect = "read" if hints.get("readOnlyHint") else effect
        effect = own.effect_of(entry["name"], effect)
        view, visibility = ui.get("resourceUri") or meta.get("ui/resourceUri"), ui.get("visibility")
        return cls(
            server,
            entry["name"],
            entry.get("description") or entry.get("title", ""),
            {"type": "object", "properties": {}} | entry["inputSchema"],
            effect,
            own.asks(effect),
            [who for who in ("model", "app") if visibility is None or who in str(visibility)],
            view if isinstance(view, str) else None,
            bool(own.builtin and meta.get(CHECK)),
            full_results=not own.builtin,
        )


def reaches(agent: Equipped, server: str) -> bool:
    """Whether the agent may use any of the server's tools."""
    granted = any(fnmatchcase(server, grant.partition(".")[0]) for grant in agent.tools)
    return granted and not any(fnmatchcase(server, one) for one in agent.hide if "." not in one)


def may_use(agent: Equipped, tool: Tool) -> bool:
    def named(patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(tool.full_name, p if "." in p else f"{p}.*") for p in patterns)

    return named(agent.tools) and not named(agent.hide)


def spoken(names: Sequence[str]) -> list[str]:
    """Distinct names that every provider takes: up to 64 ASCII letters, digits, '_' and '-'."""
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", name.replace(".", "__", 1)) for name in names]
    plain = [name if re.match("[A-Za-z_]", name) else f"_{name}" for name in plain]
    counts = Counter(plain)
    return [
        one if counts[one] == 1 and len(one) <= 64 else f"{one[:55]}_{crc32(name.encode()):08x}"
        for one, name in zip(plain, names, strict=True)
    ]
