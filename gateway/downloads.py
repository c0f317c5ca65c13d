"""Files that the client writes: whole or not at all, and private."""

import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..events.errors import InputError


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Generator[IO[bytes]]:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Remove it, or choose another name.")
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete_on_close=False) as draft:
            yield draft.file
            draft.close()
            Path(draft.name).replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
