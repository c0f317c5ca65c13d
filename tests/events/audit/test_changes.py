"""The view `changes` has one row for each write that took effect, or may have."""

from missionlog.events.errors import UnansweredError
from rig import chain, rig


async def test_each_write_is_listed_once_with_its_outcome(tmp_path):
    sent_names = []

    async def write(ctx):
        def send():
            sent_names.append(ctx.mission)
            if ctx.mission == "error":
                raise RuntimeError("The service failed.")
            if ctx.mission != "success" and sent_names.count(ctx.mission) == 1:
                raise UnansweredError("The connection was reset.")

        await ctx.call(ctx.mission, send, effect="write")

    async with rig(tmp_path, write=write) as live:
        for name in ("success", "error", "result", "retry", "fail", "unsettled"):
            await live.run(chain("write", text=name))
            if name in ("result", "retry", "fail"):
                await live.settle(name, "done" if name == "result" else None)
        rows = (await live.client.sql("SELECT name, outcome FROM changes ORDER BY started"))["rows"]
    assert rows == [
        ["success", "applied"],
        ["error", "unknown"],
        ["result", "applied"],
        ["retry", "applied"],
        ["fail", "unknown"],
        ["unsettled", "unknown"],
    ]
