"""Gemini CLI."""

import json
import shutil
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from ...events.errors import FatalError
from ...events.values import Usage
from ..programs import user_home
from .program import Program, resource

_SIGN_IN = "Run `gemini` and sign in, or put a good GEMINI_API_KEY in .env."
_SIGN_IN_FILES = ("oauth_creds.json", "google_accounts.json")
_FLAGS = (
    *("--output-format", "stream-json", "--skip-trust", "--approval-mode", "auto_edit"),
    *("-e", "none", "--allowed-mcp-server-names", "none"),
)


class Gemini(Program):
    variables = ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GEMINI_MODEL", "GOOGLE_CLOUD_PROJECT")
    _result: dict[str, Any] | None = None
    _error = ""

    def prepare(self, command: list[str], prompt: str, environment: dict[str, str]) -> list[str]:
        home, theirs = Path(environment["HOME"]), user_home() / ".gemini"
        for name, value in dotenv_values(theirs / ".env").items():
            if name in self.variables and value:
                environment.setdefault(name, value)
        # It takes the first such file that it meets above its folder, which must not be the user's.
        for folder in (home, home.parent):
            (folder / ".gemini").mkdir()
            (folder / ".gemini/.env").touch()
        way = "gemini-api-key" if environment.get("GEMINI_API_KEY") else "oauth-personal"
        if way == "oauth-personal":
            if not (theirs / _SIGN_IN_FILES[0]).exists():
                raise FatalError(f"Gemini CLI is not signed in. {_SIGN_IN}")
            for name in _SIGN_IN_FILES:
                if (theirs / name).exists():
                    shutil.copy(theirs / name, home / ".gemini")
        settings = json.loads(resource("gemini.json"))
        settings["security"] = {"auth": {"selectedType": way}}
        if self.own.shell:
            settings["tools"]["core"] += ["run_shell_command"]
            settings["tools"]["allowed"] = ["run_shell_command"]
        (home / ".gemini/settings.json").write_text(json.dumps(settings))
        environment |= {"NO_BROWSER": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
        model = ["-m", self.own.model] if self.own.model else []
        return [*command, "-p", prompt, *_FLAGS, *model]

    def hear(self, event: dict[str, Any]) -> None:
        if event["type"] == "message":
            return self.say(event["content"]) if event["role"] == "assistant" else None
        self.think()
        if event["type"] == "tool_use":
            self.act(event["tool_id"], event["tool_name"], event["parameters"])
        elif event["type"] == "tool_result":
            text = event.get("output") or event.get("error", {}).get("message", "")
            self.observe(event["tool_id"], text, event["status"] != "success")
        elif event["type"] == "error":
            self._error = event["message"]
        elif event["type"] == "result":
            self._result = event
            for model, used in event.get("stats", {}).get("models", {}).items():
                counts = {name: used[name] for name in ("input_tokens", "output_tokens")}
                self.report(Usage(model=model, **counts))

    def judge(self, status: int, errors: str) -> None:
        if status in (41, 145, 147):  # an HTTP status, less 256, is its exit status
            cause = "is not signed in" if status == 41 else f"was refused with {status + 256}"
            raise FatalError(f"Gemini CLI {cause}. {_SIGN_IN}")
        if not (result := self._result):
            raise self.failure(f"Gemini CLI exited with status {status} and no result. {errors}")
        if result.get("status") != "success":
            words = result.get("error", {}).get("message") or self._error or errors
            http_status = status + 256 if status > 143 else 0
            raise self.failure(f"Gemini CLI failed: {words}", http_status)
        super().judge(status, errors)
