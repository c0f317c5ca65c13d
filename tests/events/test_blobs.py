import random
from compression.zstd import ZstdError

import pytest
from missionlog.events.blobs import Blob, Earlier, compress, decompress


@pytest.mark.parametrize("size", [0, 1, 7, 8, 5_000, 3_000_000])
def test_a_body_costs_only_what_it_adds_to_its_base(size):
    base = random.Random(size).randbytes(size)
    blob = compress(base + b"more", Earlier("hash", base, 0))
    assert decompress(blob, base) == base + b"more"
    assert len(blob.data) < 40 + size // 1_000


def test_a_blob_that_is_cut_short_or_over_the_limit_is_refused():
    blob = compress(b"word " * 100_000)
    assert decompress(blob, b"", 500_000) == b"word " * 100_000
    for damaged, limit in (Blob(blob.data[:-1]), -1), (blob, 499_999):
        with pytest.raises(ZstdError):
            decompress(damaged, b"", limit)
