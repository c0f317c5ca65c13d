"""The index on disk. DuckDB lets in one process, so each holds the file only for one step."""

from base64 import b64encode
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import orjson
from filelock import FileLock

from ....events.errors import InputError, TooLargeError
from .chunks import Chunk, Document
from .keywords import Keywords, terms
from .snapshot import Snapshot, Vectors

FORMAT = 1  # a part of the file's name; raising it discards every embedding
MAX_CHUNKS = 1_000_000
_CONFIG: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def _sql(name: str) -> str:
    return files(__package__).joinpath("sql", f"{name}.sql").read_text("utf-8")


def _json(rows: Iterable[object]) -> list[str]:
    """DuckDB takes one text far faster than many Python values."""
    return [orjson.dumps(list(rows), default=lambda data: b64encode(data).decode()).decode()]


def _row(file: str, number: int, chunk: Chunk) -> dict[str, object]:
    # The key leaves out file and place, so that text which moves keeps its vector.
    key = sha256(f"{chunk.heading}\0{chunk.text}".encode()).hexdigest()[:32]
    words = terms(f"{file} {chunk.heading} {chunk.text}")
    return {"file": file, "number": number, "key": key, "terms": words, **chunk._asdict()}


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path

    def _create(self) -> None:
        """Under another name, since a file that a kill left half made could not be opened."""
        for left in self.path.parent.glob(f"{self.path.name}.*"):
            left.unlink()
        with duckdb.connect(draft := f"{self.path}.new", config=_CONFIG) as db:
            db.execute(_sql("schema"))
        Path(draft).rename(self.path)

    @contextmanager
    def _open(self) -> Generator[duckdb.DuckDBPyConnection]:
        try:
            with FileLock(self.path.with_suffix(".lock")):
                if not self.path.exists():
                    self._create()
                with duckdb.connect(self.path, config=_CONFIG) as db:
                    db.begin()
                    yield db
                    db.commit()
        except (duckdb.Error, OSError) as error:
            advice = "If it is damaged, delete it, and it is built again"
            raise InputError(f"Cannot use {self.path}: {str(error)[:300]}. {advice}.") from None

    def stamps(self) -> dict[str, str]:
        with self._open() as db:
            # An index from version 0.4 lacks this column.
            db.execute("ALTER TABLE files ADD COLUMN IF NOT EXISTS encoding TEXT")
            return dict(db.execute("SELECT file, stamp FROM files").fetchall())

    def put(self, documents: list[Document], gone: Iterable[str] = ()) -> None:
        names = _json([*gone, *(document.name for document in documents)])
        heads = _json([one.name, one.stamp, one.problem, one.encoding] for one in documents)
        rows = [_row(one.name, *chunk) for one in documents for chunk in enumerate(one.chunks)]
        with self._open() as db:
            db.execute(_sql("remove_files"), names).execute(_sql("remove_chunks"), names)
            db.execute(_sql("add_files"), heads).execute(_sql("add_chunks"), _json(rows))
            if db.execute("SELECT count(*) FROM chunks").fetchall()[0][0] > MAX_CHUNKS:
                raise TooLargeError(f"The folder has over {MAX_CHUNKS:,} chunks. Split it.")

    def prune(self) -> None:
        with self._open() as db:
            db.execute("DELETE FROM vectors WHERE key NOT IN (SELECT key FROM chunks)")

    def unembedded(self) -> list[tuple[str, str]]:
        """Keys, each with the text to embed."""
        with self._open() as db:
            return db.execute(_sql("unembedded")).fetchall()

    def put_vectors(self, keys: Iterable[str], vectors: Vectors) -> None:
        rows = _json([key, one.tobytes()] for key, one in zip(keys, vectors, strict=True))
        with self._open() as db:
            self._check_width(db, vectors.shape[1])
            db.execute(_sql("add_vectors"), rows)

    def _check_width(self, db: duckdb.DuckDBPyConnection, width: int) -> None:
        for (vector,) in db.execute("SELECT vector FROM vectors LIMIT 1").fetchall():
            if len(vector) != 4 * width:
                raise self.other_model()

    def other_model(self) -> InputError:
        return InputError(f"The model's vectors have changed in length. Delete {self.path}.")

    def load(self) -> Snapshot:
        chunks: list[tuple[str, Chunk]] = []
        words: list[bytes] = []
        vectors, embedded = bytearray(), 0
        with self._open() as db:
            heads = db.execute("FROM files ORDER BY file").fetchall()
            db.execute(_sql("load"))
            while rows := db.fetchmany(500):  # to fetch all at once would stall other threads
                for file, place, heading, text, hashes, vector in rows:
                    chunks.append((file, Chunk(place, heading, text)))
                    words.append(hashes)
                    vectors += vector or b""
                    embedded += vector is not None
        problems = {file: problem for file, _, problem, _ in heads if problem}
        files_with_text = {file for file, _ in chunks} if problems else set[str]()
        return Snapshot(
            {file: stamp for file, stamp, _, _ in heads},
            {file: cause for file, cause in problems.items() if file not in files_with_text},
            {file: cause for file, cause in problems.items() if file in files_with_text},
            {file: encoding for file, _, _, encoding in heads if encoding},
            chunks,
            Keywords(words),
            np.frombuffer(vectors, np.float32).reshape(embedded, -1 if embedded else 0),
        )
