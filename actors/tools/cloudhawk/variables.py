"""Limits the environment variables that a call may send to CB-Spider as credentials."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ....events.errors import ToolError
from ...documents import Document
from ...web.delivery import attach_evidence
from .arguments import NewCredential, NewVm


def _list_variables(arguments: Document) -> list[str]:
    if isinstance(arguments, NewCredential):
        return [reference.env for reference in arguments.values]
    if isinstance(arguments, NewVm) and arguments.password_env:
        return [arguments.password_env]
    return []


def check_variables(arguments: Document, patterns: Sequence[str]) -> None:
    """Raise `ToolError` if `arguments` names a variable that matches none of `patterns`."""
    for variable in _list_variables(arguments):
        if not any(fnmatchcase(variable, pattern) for pattern in patterns):
            error = ToolError(
                f"The variable {variable} may not be sent as a credential. The setting"
                f" credential_env of this tool server allows: {', '.join(patterns) or 'none'}."
            )
            raise attach_evidence(error, "not_applied")
