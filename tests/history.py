"""The wired rig with the agents of `crew/past.py`, which a replay's process can import too."""

import shutil
import sys
from contextlib import asynccontextmanager

from thinkers import HERE, thinking

NAMES = ("racer", "shout", "clerk", "graph", "failer", "waiter", "payer", "join")
NAMES += ("saver", "boss", "fumbler")


@asynccontextmanager
async def past(folder, model=None, tools=None, **more):
    folder.mkdir(exist_ok=True)
    shutil.copy(HERE / "crew/past.py", folder)
    if "past" in sys.modules:
        sys.modules["past"].made.clear()
    agents = {name: {"kind": "python", "entry": f"past:{name}"} for name in NAMES}
    async with thinking(folder, model, tools, agents | more) as live:
        yield live


def made():
    return sys.modules["past"].made if "past" in sys.modules else []


async def bundle_of(live, mission):
    return (await live.http.get(f"/api/mission/{mission}/export")).raise_for_status().content
