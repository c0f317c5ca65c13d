"""The tool servers and agents that come with a CloudHawk server."""

import os
from importlib.resources import files
from typing import ClassVar

from ..documents import Document
from ..kinds import AnyAgent, PythonSettings, ReactSettings
from ..tools.kinds import CloudHawkSettings, SkyLensSettings
from ..tools.settings import ToolSettings
from .orders import Order

PROVISION = "provision"
REPORT = "provision.json"  # saved by each provisioning, however it ends
_TIME = 3 * 3_600  # three tries at a VM, each of which CB-Spider may wait long for


class _Provision(PythonSettings):
    arguments: ClassVar[type[Document] | None] = Order


def first(tools: dict[str, ToolSettings], builtin: str) -> str | None:
    return next((name for name, own in tools.items() if own.builtin == builtin), None)


def implied_tools(tools: dict[str, ToolSettings]) -> dict[str, ToolSettings]:
    implied: dict[str, ToolSettings] = {}
    if os.environ.get("SPIDER_URL") and not first(tools, "cloudhawk"):
        implied["cloud"] = CloudHawkSettings.check({"builtin": "cloudhawk"}, "SPIDER_URL")
    wanted = first(implied | tools, "cloudhawk") or os.environ.get("INSIGHT_URL")
    if wanted and not first(tools, "skylens"):
        implied["skylens"] = SkyLensSettings.check({"builtin": "skylens"}, "INSIGHT_URL")
    return implied


def implied_agents(tools: dict[str, ToolSettings]) -> dict[str, AnyAgent]:
    if not (cloud := first(tools, "cloudhawk")) or not (lens := first(tools, "skylens")):
        return {}
    prompt = files(__package__).joinpath("prompts", "cloud.md").read_text("utf-8")
    library = [name for name, own in tools.items() if own.builtin in ("docsearch", "websearch")]
    return {
        "cloud": ReactSettings(
            kind="react",
            description="Runs cloud infrastructure, and knows images, specs and prices",
            instructions=prompt.format(cloudhawk=cloud, skylens=lens).strip(),
            tools=(cloud, lens, *library),
            hide=(f"{cloud}.get_price_info",),
            agents=(PROVISION,),
            timeout=_TIME,
        ),
        PROVISION: _Provision(
            kind="python",
            description="Creates a VM with its network, firewall and key, after one approval",
            entry=f"{__package__}.provision:run",
            tools=(cloud, lens),
            timeout=_TIME,
        ),
    }
