"""How to start a kind of program and read what it prints. This one is any plain command."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar

from ...events.errors import BudgetError, CallError, FatalError
from ...events.model import ActionChosen, ObservationMade, ThoughtFormed, UsageReported
from ...events.values import Usage
from ..kinds import CliSettings
from ..narration import tell
from ..work import Work


def resource(name: str) -> str:
    return files(__package__).joinpath("prompts", name).read_text("utf-8").strip()


class Program:
    """One run."""

    variables: ClassVar[tuple[str, ...]] = ()  # those of the user's that it needs

    def __init__(self, work: Work, own: CliSettings, run: str) -> None:
        self.work, self.own, self._run = work, own, run
        self.writable: list[Path] = []  # beyond its own folders
        self.covered: list[Path] = []  # what in those it must not see
        self.acted = False
        self.refused: list[str] = []  # tools that failed or were denied
        self._round, self._actions, self._answered = 1, dict[str, tuple[str, str]](), False
        self._said: list[str] = []

    def prepare(self, command: list[str], prompt: str, environment: dict[str, str]) -> list[str]:
        """The whole command. It may add to the environment, and to the HOME that this names."""
        return [word.replace("{prompt}", prompt) for word in command]

    def hear(self, event: dict[str, Any]) -> None:
        """Take a line of its output. Raises `CallError` to stop it."""

    def judge(self, status: int, errors: str) -> None:
        """Raises `CallError` unless the program says that it went well."""
        if status:
            raise self.failure(f"It exited with status {status}. {errors}")

    def failure(self, message: str, http_status: int = 0) -> CallError:
        if budget := re.search(BudgetError.START + r' [^"\\\n]*\.', message):
            return BudgetError(budget[0])
        lasting = 400 <= http_status < 500 and http_status not in (408, 409, 429)
        return (FatalError if lasting else CallError)(message.strip())

    def _tell(self, kind: Any, **fields: Any) -> None:
        tell(self.work, kind, [self._run, self._round, fields], round=self._round, **fields)

    def _begin_round(self) -> None:
        self._round, self._answered = self._round + self._answered, False

    def say(self, text: str) -> None:
        self._begin_round()
        self._said.append(text)
        self.work.writer.say(self.work.path, f"{self._run}_{self._round}", text)

    def think(self, whole: str | None = None) -> None:
        """A message is complete: this one, or else the one that was said in pieces."""
        text, self._said = "".join(self._said) if whole is None else whole, []
        if text.strip():
            self._begin_round()
            self._tell(ThoughtFormed, text=text)

    def act(self, given_id: str, tool: str, arguments: Any) -> None:
        self._begin_round()
        self.acted, earlier = True, self._actions.values()
        number = 1 + sum(action.startswith(f"{self._round}.") for action, _ in earlier)
        action, tool = f"{self._round}.{number}", self.work.writer.masker.mask_text(tool)[:200]
        self._actions[given_id] = action, tool
        self._tell(ActionChosen, action=action, tool=tool, arguments=arguments)

    def observe(self, given_id: str, text: str, failed: bool) -> None:
        action, tool = self._actions[given_id]
        self._answered = True
        self.refused += [f"{tool}: {text[:300]}"] * failed
        self._tell(ObservationMade, action=action, tool=tool, text=text, failed=failed)

    def report(self, usage: Usage) -> None:
        tell(self.work, UsageReported, [self._run, usage], usage=usage)
