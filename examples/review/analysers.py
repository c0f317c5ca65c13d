"""Agents that each run one analyser on the attached Python files. None of them runs that code."""

import ast
import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from typing import TypedDict

from missionlog.actors import Context
from radon.visitors import ComplexityVisitor
from ruff import find_ruff_bin
from vulture import Vulture

TANGLED = 15  # paths through one function


class Finding(TypedDict):
    file: str
    line: int
    rule: str
    message: str
    weight: int  # 3: likely a fault; 2: worth a look; 1: tidying


def _sources(ctx: Context) -> dict[str, bytes]:
    if sources := {name: data for name, data in ctx.files.items() if name.endswith(".py")}:
        return sources
    raise ValueError("no Python file is attached. Add --file FOLDER.")


def _parsable(sources: dict[str, bytes]) -> Iterator[tuple[str, str, ast.Module]]:
    for name, data in sources.items():
        # The lint agent reports the files that do not parse.
        with suppress(SyntaxError, ValueError, RecursionError):
            yield name, decode_source(data), ast.parse(data)


def _ruff(sources: dict[str, bytes], select: str, ignore: str, weight: int) -> list[Finding]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        for name, data in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(SyntaxError, ValueError):
                data = decode_source(data).encode()  # Ruff reads only UTF-8
            (folder / name).write_bytes(data)
        options = ["--isolated", "--no-cache", "--exit-zero", "--output-format=json", "--exclude="]
        command = [find_ruff_bin(), "check", *options, "--select", select, "--ignore", ignore, "."]
        output = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    return [
        Finding(
            file=Path(found["filename"]).relative_to(folder).as_posix(),
            line=found["location"]["row"],
            rule=found["code"],
            message=found["message"],
            weight=1 if found["code"] in ("F401", "F541", "F841", "B007") else weight,
        )
        for found in json.loads(output)
    ]


def _radon(sources: dict[str, bytes]) -> list[Finding]:
    findings: list[Finding] = []
    for name, _, tree in _parsable(sources):
        visitor = ComplexityVisitor.from_ast(tree)
        for block in visitor.functions + [m for owner in visitor.classes for m in owner.methods]:
            if block.complexity > TANGLED:
                message = f"`{block.fullname}` has a cyclomatic complexity of {block.complexity}"
                findings.append(
                    Finding(file=name, line=block.lineno, rule="CC", message=message, weight=2)
                )
    return findings


def _vulture(sources: dict[str, bytes]) -> list[Finding]:
    vulture = Vulture()
    for name, text, _ in _parsable(sources):
        vulture.scan(text, name)
    return [
        Finding(
            file=str(item.filename),
            line=item.first_lineno,
            rule=item.typ,
            message=item.message,
            weight=1,
        )
        for item in vulture.get_unused_code()
        # A public name may well have its users outside the folder.
        if item.typ != "import" and (item.confidence == 100 or item.name.startswith("_"))
    ]


async def lint(ctx: Context) -> list[Finding]:
    sources = _sources(ctx)
    return await ctx.call(
        "ruff", lambda: _ruff(sources, "E9,F,B,PLE", "F403,F405", 3), effect="read"
    )


async def security(ctx: Context) -> list[Finding]:
    sources = _sources(ctx)
    found = await ctx.call("ruff", lambda: _ruff(sources, "S", "S101", 3), effect="read")
    return [finding for finding in found if finding["rule"].startswith("S")]


async def complexity(ctx: Context) -> list[Finding]:
    sources = _sources(ctx)
    return await ctx.call("radon", lambda: _radon(sources), effect="read")


async def dead_code(ctx: Context) -> list[Finding]:
    sources = _sources(ctx)
    return await ctx.call("vulture", lambda: _vulture(sources), effect="read")
