"""Takes erased missions off the disk. DuckDB keeps what is deleted, so the log is written anew."""

from collections import defaultdict
from pathlib import Path

from ..blobs import compress
from ..private import sync_path
from ..references import Contents
from ..store import Store, sql

_ERASED = "mission IN (SELECT mission FROM log WHERE type = 'MissionErased')"


def _sort_out(store: Store, contents: Contents) -> tuple[set[str], set[str]]:
    """The content that only erased missions have, and the missions that share the rest."""

    def payloads(condition: str) -> dict[str, list[str]]:
        query = f"SELECT mission, payload FROM log WHERE {condition} AND contains(payload, 'blob')"
        found: defaultdict[str, list[str]] = defaultdict(list)
        for mission, payload in store.db.execute(query).fetchall():
            found[mission].append(payload)
        return found

    theirs = contents.reach(text for texts in payloads(_ERASED).values() for text in texts)
    doomed, sharing = set(theirs), set[str]()
    for mission, texts in payloads(f"NOT {_ERASED}").items() if theirs else ():
        if shared := contents.reach(texts) & theirs:
            doomed -= shared
            sharing.add(mission)
    return doomed, sharing | {mission for (mission,) in store.db.execute(sql("heirs")).fetchall()}


def purge(store: Store, path: Path) -> list[str]:
    """Closes the store. Returns the missions that keep some of what was erased."""
    db, fresh = store.db, path.with_name("purged.duckdb")
    stored = {name for (name,) in db.execute("SELECT hash FROM content").fetchall()}
    contents = Contents(lambda name: store.blobs([name]).get(name), stored.__contains__)
    doomed, sharing = _sort_out(store, contents)
    for stale in (fresh, fresh.with_suffix(".duckdb.wal")):
        stale.unlink(missing_ok=True)
    new = Store(fresh)
    resting = db.execute("SELECT hash, base FROM content WHERE base IS NOT NULL").fetchall()
    loose = {name for name, base in resting if base in doomed} - doomed
    for name in loose:
        new.db.execute(
            "INSERT INTO content VALUES (?, ?, ?)", [name, *compress(contents.read(name))]
        )
    new.close()
    db.execute(
        "CREATE TEMP TABLE left_out AS SELECT unnest(?::VARCHAR[]) AS hash", [[*doomed, *loose]]
    )
    db.execute("ATTACH '{}' AS fresh".format(str(fresh).replace("'", "''")))
    db.execute(sql("purge"))
    store.close()
    fresh.replace(path)
    sync_path(path.parent)
    return sorted(sharing)
