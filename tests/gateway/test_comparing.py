"""`diff` reports each property in which two runs differ."""

from rig import attached, chain, rig


def list_changes(report):
    parts = report, *report["steps"]
    differences = (one for part in parts for one in (*part["differences"], *part.get("calls", ())))
    return [one["change"] for one in differences if one["change"]]


async def test_runs_with_equal_outputs_differ_in_their_other_properties(tmp_path):
    order = {"id": "first"}

    async def copy(ctx):
        await ctx.save("copy.txt", ctx.files["a.txt"])
        await ctx.call("read_order", lambda: dict(order), effect="read")
        return "done"

    async with rig(tmp_path, copy=copy) as live:

        async def run_mission(content="one", **fields):
            mission = chain("copy", files=attached({"a.txt": content}), **fields)
            return (await live.run(mission))["missionId"]

        baseline = await run_mission()

        async def diff_mission(**fields):
            return await live.client.diff(baseline, await run_mission(**fields))

        assert (await diff_mission())["identical"]
        report = await diff_mission(content="two")
        assert list_changes(report) == ["attachment a.txt", "saved file copy.txt"]
        assert not report["identical"] and "-one\n+two" in report["divergence"]["diff"]
        report = await diff_mission(steps={"copy": {"instructions": "Be brief.", "retries": 2}})
        assert list_changes(report) == ["workflow", "assignment", "settings"]
        assert "+Be brief." in report["steps"][0]["differences"][0]["diff"]
        assert list_changes(await diff_mission(budget={"calls": 9})) == ["budget"]
        order["id"] = "second"
        assert list_changes(await diff_mission()) == ["result"]
        await live.client.erase(baseline)
        assert list_changes(await live.client.diff(baseline, baseline)) == ["erased"]
