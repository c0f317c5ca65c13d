"""Each figure of the trend is in the period in which it happened."""

from missionlog.events.requests import Summary, Trend
from missionlog.events.store import Store


def test_a_failure_and_a_cost_are_not_plotted_at_the_missions_creation(tmp_path):
    store = Store(tmp_path / "log.duckdb")
    summary = Summary("m", 1, 2, "failed", False, 0, 5, 5, 25, "a", 0, None, "", 0.5, 3, False)
    store.index([summary], 0, 0)
    payload = '{"usage":{"model":"a","input_tokens":1,"output_tokens":2,"usd":0.5}}'
    store.db.execute(
        "INSERT INTO log (mission, time, type, payload) VALUES ('m', 15, 'ExchangeEnded', ?)",
        [payload],
    )
    assert store.trend(Trend(since=0, period=10)) == [
        (0, 1, 0, 0, None, 0, 0, 0, 0),
        (10, 0, 0, 0, None, 0.5, 3, 0, 0),
        (20, 0, 0, 1, None, 0, 0, 0, 0),
    ]
    store.close()
