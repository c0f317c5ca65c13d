import pytest
from missionlog.actors.web.capture import Capture
from upstream import ENCODERS


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
@pytest.mark.parametrize("step", [1, 7, 1_000])
def test_a_body_in_several_parts_is_read_whole_however_it_arrives(encoding, step):
    body, capture = ENCODERS[encoding](b"one ") + ENCODERS[encoding](b"two"), Capture(encoding)
    for start in range(0, len(body), step):
        capture.feed(body[start : start + step])
    assert (capture.data, capture.cut) == (b"one two", False)


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_a_body_that_expands_past_the_limit_is_cut(encoding):
    capture = Capture(encoding, limit=1_000)
    capture.feed(ENCODERS[encoding](bytes(5 << 20)))
    assert capture.cut and 1_000 <= len(capture.data) < 100_000
