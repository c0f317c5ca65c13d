"""A number that Protobuf has rounded is detected."""

import pytest
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict
from missionlog.actors.a2a_parts import find_rounding_error


@pytest.mark.parametrize(
    ("number", "is_rounded"),
    [(2**53 - 1, False), (6.02e23, False), (2**53 + 1, True), (-1234567890123456789, True)],
)
def test_a_rounded_number_is_detected(number, is_rounded):
    part = ParseDict({"data": {"ids": [number]}}, a2a.Part())
    assert bool(find_rounding_error(part)) is is_rounded
