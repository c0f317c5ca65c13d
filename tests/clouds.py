"""The wired rig with CloudHawk and SkyLens, on the stand-in for CB-Spider."""

import json
import os
from contextlib import asynccontextmanager, contextmanager
from unittest.mock import patch

from missionlog.examples.cloud.standin import PASSWORD, TOKEN, USERNAME, serving
from thinkers import thinking

SEOUL = "aws-seoul-config"
VARIABLES = {"SPIDER_USERNAME": USERNAME, "SPIDER_PASSWORD": PASSWORD, "INSIGHT_TOKEN": TOKEN}


@contextmanager
def standing_in():
    with serving() as cloud, patch.dict(os.environ, VARIABLES):
        yield cloud


@asynccontextmanager
async def clouded(folder, cloud, model=None, insight=False, agents=None, **functions):
    tools = {"cloud": {"builtin": "cloudhawk", "url": cloud.url}}
    if insight:
        tools["skylens"] = {"builtin": "skylens", "url": cloud.insight_url}
    async with thinking(folder, model, tools, agents, **functions) as live:

        async def use(tool, **arguments):
            """The answer, or the error as text."""
            body = await live.client.call(tool, arguments, approve=True)
            if body["status"] != "completed":
                return body["error"] or body["status"]
            return json.loads(body["result"]["content"][0]["text"])

        live.use = use
        yield live


def changes(cloud):
    return [f"{one.method} {one.path}" for one in cloud.requests if one.method != "GET"]


def owned(cloud):
    kinds = ("vpc", "securitygroup", "keypair", "vm")
    return [name for kind in kinds for name in cloud.names(kind)]
