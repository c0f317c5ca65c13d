"""`/metrics`, as Prometheus's own parser reads it."""

from prometheus_client.parser import text_string_to_metric_families
from scripted import Reply, call, scripted
from thinkers import SHOP, thinking


async def test_a_finished_turn_and_a_waiting_one(tmp_path):
    async with scripted([Reply("Hello.")]) as model:
        priced = model.settings() | {"price": {"input": 1000, "output": 2000}}
        async with thinking(tmp_path, priced, {"shop": SHOP}) as live:
            await live.client.chat("One")
            model.script = [call("shop__buy", item="tea")]
            assert (await live.client.chat("Two"))["status"] == "waiting"
            text = (await live.http.get("/metrics")).text
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    found = {(s.name.removeprefix("missionlog_"), *s.labels.values()): s.value for s in samples}
    expected = {
        ("missions", "completed"): 1,
        ("missions", "waiting"): 1,
        ("open_steps", "chat"): 1,
        ("open_steps", "code"): 0,
        ("approvals", "approval"): 1,
        ("calls_total", "completed"): 4,  # two lists of tools, and two replies
        ("tokens_total", "chat", "input"): 2000,
        ("cost_usd_total", "chat"): 2.4,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["commit_seconds_bucket", "+Inf"] == found["commit_seconds_count",] > 4
