"""`accept-loss`: makes a refused state directory usable, without repeating a write."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..errors import LogError
from ..log import STORAGE_ERRORS, Log
from ..masking import handles_in, live
from ..private import replace_file, sync_path
from ..references import Contents
from ..state_check import FOREIGN, find_losses
from ..state_files import (
    ACCEPTING_LOSS,
    LOG,
    MASKING_KEY,
    SECRETS,
    SIGNING_KEY,
    WAL,
    Loss,
    set_aside,
)
from ..store import Store
from ..vault import check_vault
from .cancelling import cancel_unfinished_missions


def _list_handles(store: Store) -> Iterator[str]:
    """In the live form, though a model's messages hold them in the inert one."""
    contents = Contents(lambda name: store.blobs([name]).get(name))
    with store.db.cursor() as cursor:
        cursor.execute("SELECT payload FROM log WHERE contains(payload, '[secret')")
        for (payload,) in iter(cursor.fetchone, None):
            yield from handles_in(live(payload).encode())
        cursor.execute("SELECT hash FROM content")
        for (name,) in iter(cursor.fetchone, None):
            try:
                text = contents.read(name).decode("latin-1")
            except LogError:  # no step can read it either
                continue
            yield from handles_in(live(text).encode("latin-1"))


def _set_aside_unusable_files(directory: Path, losses: list[Loss]) -> None:
    for loss in losses:
        if loss.file in (MASKING_KEY, SIGNING_KEY):
            set_aside(directory / loss.file)
        # An outdated store stays: it still has the earlier secrets.
        elif loss.file == SECRETS and (loss.problem == FOREIGN or check_vault(directory)):
            set_aside(directory / SECRETS)
            set_aside(directory / f"{SECRETS}-journal")
    if not (directory / LOG).exists():
        set_aside(directory / WAL)


def accept_loss(directory: Path) -> tuple[list[Loss], list[str]]:
    """Returns the losses, and the ids of the missions that are cancelled."""
    marker, accepted = directory / ACCEPTING_LOSS, dict[str, str]()

    def prepare_directory(directory: Path) -> None:
        losses = [loss for loss in find_losses(directory) if loss.file != ACCEPTING_LOSS]
        accepted.update(losses)
        if marker.exists():
            accepted.update(json.loads(marker.read_bytes()))
        if accepted:
            # The new files hide the loss. After a crash, the marker keeps the directory refused.
            replace_file(marker, json.dumps(accepted).encode())
            _set_aside_unusable_files(directory, losses)

    cancelled: list[str] = []
    try:
        with closing(Log(directory, prepare_directory)) as log:
            if SECRETS in accepted:
                log.index()
                log.vault.mark_lost(_list_handles(log.store))
            if accepted.keys() - {SIGNING_KEY}:  # no mission depends on the signing key
                cancelled = cancel_unfinished_missions(log)
            marker.unlink(missing_ok=True)
            sync_path(directory)
    except STORAGE_ERRORS as error:
        raise LogError(f"The loss in {directory} is not accepted yet: {error}") from None
    return [Loss(*loss) for loss in accepted.items()], cancelled
