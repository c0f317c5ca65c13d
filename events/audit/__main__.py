"""Does one job on a copy of the log, where it can be killed. The job is JSON on standard input."""

import json
import os
import resource
import sys
from pathlib import Path
from typing import Any

from ..errors import MissionlogError
from ..state_check import check_state_directory
from ..state_files import SIGNING_KEY
from ..store import Store, sql
from . import querying, seals
from .verifying import Verification


def _do(folder: Path, job: dict[str, Any]) -> dict[str, Any]:
    if "query" not in job:  # a file may have been lost since the server opened the log
        check_state_directory(folder, folder.parent.parent)  # a snapshot is in `copies/`
    store = Store(folder / "log.duckdb")
    store.db.execute("SET checkpoint_threshold = '1TB'; SET max_temp_directory_size = '20GB'")
    if "query" in job:
        room = (1 << 30) + (folder / "log.duckdb").stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        querying.answer(store, job["query"], job["form"], job["limit"], folder / "answer")
        return {}
    store.db.execute("SET memory_limit = '256MB'")
    signer, checking = seals.Signer(folder / SIGNING_KEY), Verification(store, job["mission"])
    kept = folder / "kept" if (folder / "kept").exists() else None
    flaw = checking.first_flaw(signer.public, kept, job["key"])
    if job["seal"] and not flaw:
        (folder / "answer").write_bytes(
            signer.seal(store.db.execute(sql("chain_heads")).fetchall())
        )
    counts = {"missions": checking.missions, "events": checking.events, "key": signer.public}
    return {"intact": not flaw, "flaw": flaw and flaw._asdict(), **counts}


os.nice(10)
try:
    outcome = _do(Path(sys.argv[1]), json.load(sys.stdin))
except MissionlogError as error:
    outcome = {"error": str(error)}
print(json.dumps(outcome), flush=True)
os._exit(0)  # closing would write the copy out once more
