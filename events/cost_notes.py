"""Says what a mission's cost leaves out, in the same words in the terminal and the report."""

from collections.abc import Mapping
from typing import Any


def _format_calls(count: int) -> str:
    return f"{count:,} model call{'s' * (count != 1)}"


def list_cost_notes(spent: Mapping[str, Any]) -> list[str]:
    """`spent` has the fields of `Spent`."""
    notes: list[str] = []
    if count := spent["unpriced_calls"]:
        models = ", ".join(name or "an unnamed model" for name in spent["unpriced_models"])
        notes.append(f"The cost leaves out {_format_calls(count)} with no known price: {models}.")
    if count := spent["estimated_calls"]:
        notes.append(f"Tokens are estimated for {_format_calls(count)} with no reported usage.")
    return notes
