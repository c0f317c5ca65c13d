"""What counts as the same request of a CLI that runs again."""

from types import SimpleNamespace

import pytest
from missionlog.events.masking import Masker
from missionlog.events.values import Body
from missionlog.events.writer import Writer
from missionlog.gateway.recorder.reruns import _select_closest, gist
from missionlog.gateway.traffic.listing import Exchange


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("src/a.py\nb.py", "b.py\nsrc/a.py", True),
        ("Today is 2027-01-04.", "Today is 2027-01-05.", True),
        ("Monday, January 4, 2027", "Tuesday, January 5, 2027", True),
        ("wrote /tmp/tmpab12", "wrote /tmp/tmpcd34", True),
        ("a\nPASS\nb\nFAIL", "a\nFAIL\nb\nPASS", False),
        ("ISBN 9780262033848", "ISBN 9780131103627", False),
        ("src/tmp/a.py failed", "src/tmp/b.py failed", False),
        ("<system-reminder> yes", "<system-reminder> no", False),
    ],
)
def test_only_paths_dates_and_ids_are_set_aside(one, other, same):
    first, second = (gist("http://h/v1/messages", {"messages": [text]}) for text in (one, other))
    assert (first == second) == same


async def test_requests_with_one_gist_get_their_own_responses():
    writer = Writer("mission", None, Masker(bytes(32)))
    bodies = [f'{{"messages": ["Summarize 2027-01-0{day}"]}}' for day in (4, 5)]
    candidates = [
        Exchange(SimpleNamespace(body=Body(inline=body, size=len(body)))) for body in bodies
    ]
    for body, expected in zip(bodies, candidates, strict=True):
        assert await _select_closest(writer, candidates, body.encode()) is expected
