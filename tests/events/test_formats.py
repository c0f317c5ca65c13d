"""What an earlier release stored opens whole. Each archive is a state folder."""

import tarfile
from pathlib import Path

from rig import chain, contents, rig


async def payer(ctx):
    return [ctx.inputs["keeper"]["password"].upper(), await ctx.call("pay", print)]


def unpack(format, folder):
    with tarfile.open(Path(__file__).with_name(f"format{format}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")


async def test_format_2_gains_titles_and_costs_and_goes_on(tmp_path):
    async def pay(ctx):
        return await ctx.call("pay", print)

    unpack(2, tmp_path)
    async with rig(tmp_path, payer=pay) as live:
        [turn] = (await live.client.missions(search="AND add"))["missions"]
        assert (turn["usd"], turn["tokens"]) == (2.4, 2200)
        assert (await live.client.missions(search="forget"))["total"] == 0  # it was erased
        assert (await live.client.sessions())["total"] == 1
        assert contents(await live.settle("result", 7)) == {"payer": "7"}
        assert (await live.client.verify())["intact"]


async def test_format_1_is_read_and_its_waiting_mission_goes_on(tmp_path):
    unpack(1, tmp_path)
    async with rig(tmp_path, keeper=print, payer=payer) as live:
        waiting, done = (await live.client.missions())["missions"]
        assert (waiting["status"], done["status"]) == ("waiting", "completed")
        [file] = (await live.client.files(done["missionId"]))["files"]
        assert await live.client.content(file["blob"]) == b"long " * 1000
        assert contents(await live.settle("result", 7))["payer"] == '["CORRECT-HORSE", 7]'
    async with rig(tmp_path, new=lambda ctx: "new") as live:
        assert contents(await live.run(chain("new"))) == {"new": "new"}
        assert (await live.client.missions("completed"))["total"] == 3
