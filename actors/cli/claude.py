"""Claude Code."""

import json
import re
from contextlib import suppress
from typing import Any

from ...events.errors import CallError, FatalError
from ...events.values import Usage
from ..programs import user_home
from .program import Program

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_SIGN_IN = "Run `claude` and sign in, or put a good ANTHROPIC_API_KEY in .env."
_FLAGS = (
    *("--output-format", "stream-json", "--verbose", "--include-partial-messages"),
    *("--restricted", "--strict-mcp-config", "--no-session-persistence"),
    *("--permission-mode", "acceptEdits", "--permission-prompts", "none"),
)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block['type']}]") for block in content or ())


class Claude(Program):
    variables = (*_KEYS, "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL", "CLAUDE_CONFIG_DIR")
    _result: dict[str, Any] | None = None

    def prepare(self, command: list[str], prompt: str, environment: dict[str, str]) -> list[str]:
        chosen = environment.pop("CLAUDE_CONFIG_DIR", "")
        if not any(map(environment.get, _KEYS)):
            folder = user_home() / (chosen or ".claude")
            if (folder / ".credentials.json").exists():
                # Not a copy: each renewal makes the token before it useless.
                environment["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(folder)
                self.writable.append(folder)
                others = (p for p in folder.iterdir() if not re.search("credentials|lock", p.name))
                self.covered += [path for path in others if not path.is_symlink()]
            with suppress(OSError, ValueError, KeyError):  # the sign-in of a Console account
                saved = json.loads((user_home() / chosen / ".claude.json").read_bytes())
                environment["ANTHROPIC_API_KEY"] = saved["primaryApiKey"]
        environment.setdefault("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        environment.setdefault("CLAUDE_CODE_MAX_RETRIES", "4")
        tools = ["--tools", "Read,Write,Edit,Glob,Grep" + ",Bash" * self.own.shell]
        tools += ["--allowedTools", "Bash"] * self.own.shell
        model = ["--model", self.own.model] if self.own.model else []
        return [*command, "-p", prompt, *_FLAGS, *tools, *model]

    def hear(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "stream_event", "event": {"delta": {"text": str(text)}}}:
                self.say(text)
            case {"type": "assistant" | "user", "message": {"content": [*_]}} if (
                "error" not in event
            ):
                for block in event["message"]["content"]:
                    self._block(block, event["type"])
            case {"subtype": "api_retry", "error_status": 401 | 403 as status, "attempt": 2}:
                raise self._refusal(status, "")  # the first may have been for a stale token
            case {"type": "result"}:
                self._result = event
                for model, used in event.get("modelUsage", {}).items():
                    read = sum(
                        n for name, n in used.items() if name.lower().endswith("inputtokens")
                    )
                    counts: Any = {"input_tokens": read, "output_tokens": used["outputTokens"]}
                    self.report(Usage(model=model, usd=used.get("costUSD"), **counts))
            case _:
                pass

    def _block(self, block: dict[str, Any], speaker: str) -> None:
        if block["type"] == "text" and speaker == "assistant":
            self.think(block["text"])
        elif block["type"] == "tool_use":
            self.act(block["id"], block["name"], block["input"])
        elif block["type"] == "tool_result":
            text, failed = _text(block.get("content")), bool(block.get("is_error"))
            self.observe(block["tool_use_id"], text, failed)

    def _refusal(self, status: int, words: str) -> CallError:
        if status in (401, 403) or "/login" in words:
            cause = f"was refused with {status}" if status else "is not signed in"
            return FatalError(f"Claude Code {cause}. {_SIGN_IN}")
        return self.failure(f"Claude Code failed: {words}", status)

    def judge(self, status: int, errors: str) -> None:
        if not (result := self._result):
            raise self.failure(f"Claude Code exited with status {status} and no result. {errors}")
        if result.get("is_error"):
            words = result.get("result") or " ".join(result.get("errors", ()))
            raise self._refusal(result.get("api_error_status") or 0, words)
        super().judge(status, errors)
