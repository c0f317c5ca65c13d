"""Exceptions on their way into the log and back out of it."""

import json
import traceback
from contextlib import suppress

from .error_evidence import get_members
from .errors import CallError, FatalError, MissionlogError
from .exception_records.decoder import Decoder
from .exception_records.encoder import Encoder
from .exception_records.legacy import upgrade_details
from .values import Failure, Value
from .writer import Writer

_MAX_VALUE_COUNT = 200_000  # of one exception; further containers become placeholders


def summarise(error: BaseException) -> str:
    with suppress(Exception):  # its __str__ is the user's code
        if members := get_members(error):
            return "; ".join(map(summarise, members[:5]))
        if isinstance(error, MissionlogError):
            return str(error)
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


def record(error: BaseException, writer: Writer) -> Failure:
    details = _pack_details(error, writer)  # first: it may name secrets that the message repeats
    return Failure(
        details=details,
        kind="fatal" if isinstance(error, FatalError) else "error",
        message=writer.masker.mask_text(summarise(error))[:2000],
    )


def _pack_details(error: BaseException, writer: Writer) -> Value | None:
    encoder = Encoder(writer.masker, _MAX_VALUE_COUNT)
    details = {"exception": encoder.encode(error), "traceback": ""}
    with suppress(Exception):  # formatting runs the exception's own code
        text = "".join(traceback.format_exception(error))
        details["traceback"] = text.encode(errors="backslashreplace").decode()
    with suppress(Exception):  # it may be over the size limit
        return writer.pack_json(json.dumps(details, ensure_ascii=False), escape=True)
    with suppress(Exception):
        outline = encoder.encode_outline(error, writer.masker.mask_text(summarise(error))[:2000])
        return writer.pack_json(json.dumps({"exception": outline}, ensure_ascii=False))
    return None


async def rebuild(failure: Failure, writer: Writer) -> Exception:
    """Return the exception that a call raised, so that the same `except` clause catches it again.

    If the record is unusable, that is a `CallError`. Only an unreadable log raises an error.
    """
    if failure.details:
        [text] = await writer.texts([failure.details])
        with suppress(Exception):
            details = json.loads(text)
            node = details.get("exception") or upgrade_details(details, failure.message)
            if isinstance(error := Decoder(writer.masker).decode(node), Exception):
                return error
    return CallError(failure.message)
