"""The arguments that many commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Config = Annotated[
    Path | None, Option(description="The settings file.", show_default="missionlog.yaml")
]
AsJson = Annotated[bool, Option("--json", description="Print only JSON on standard output.")]
MissionId = Annotated[
    str, Argument(metavar="ID", description="A mission's id, or a unique start of it.")
]
