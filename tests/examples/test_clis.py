"""The examples for coding CLIs, with the real ones and a scripted model."""

import pytest
import yaml
from clis import TOOLS, agent, job
from rig import attached
from scripted import scripted
from thinkers import HERE, thinking

pytestmark = pytest.mark.vendor_cli

RUNS = {"review": 3, "critique": 6, "logs": 1, "documentation": 2, "tests": 2}


@pytest.mark.parametrize("name", RUNS)
async def test_the_example_runs(tmp_path, name):
    def script(request):
        cli = "claude" if request.api == "messages" else "gemini"
        return job(cli, f"Said by {cli}. VERDICT: REVISE")[request.replies]

    mission = yaml.safe_load((HERE.parent / f"examples/clis/{name}.yaml").read_text())
    async with (
        scripted(script) as model,
        thinking(tmp_path, agents={cli: agent(cli, model) for cli in TOOLS}) as live,
    ):
        body = await live.run(mission | {"files": attached({"main.py": "print(1)"})})
    assert (body["status"], len(model.requests)) == ("completed", 3 * RUNS[name]), body["error"]
    handed = {cli for cli in TOOLS if f"Said by {cli}" in str(model.requests[-1].results[0])}
    assert len(handed) == {"review": 2, "logs": 0}.get(name, 1)
