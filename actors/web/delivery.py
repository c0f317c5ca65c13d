"""What an HTTP status or a transport error proves about the request that carried a write."""

import re
from collections.abc import Mapping

from ...events.write_evidence import WriteEvidence

RETRYABLE_REJECTIONS = (408, 429)  # the same request may be accepted later
_METHOD_PRESERVING_REDIRECTS = (307, 308)
# Not X-Request-Id, which is for tracing: a server does not deduplicate by it.
_KEY_HEADER = re.compile(
    r"([\w-]+-)?idempoten(cy|ce|t)[-_]?(key|token|id)|paypal-request-id|repeatability-request-id",
    re.IGNORECASE,
)


def is_rejection(status: int) -> bool:
    """Whether `status` states that the server did not process the request.

    No 5xx does: a proxy answers 503 after it has delivered a request. A 301, 302 or 303 may point
    to the result of a request that was processed.
    """
    return 400 <= status < 500 or status in _METHOD_PRESERVING_REDIRECTS


def attach_evidence[E: Exception](error: E, evidence: WriteEvidence) -> E:
    """Set the attribute by which the journal classifies the write that raises `error`."""
    vars(error)["write_evidence"] = evidence
    return error


def get_evidence(error: Exception) -> WriteEvidence | None:
    return getattr(error, "write_evidence", None)


def get_idempotency_header(headers: Mapping[str, str]) -> str | None:
    """Return the value by which the server recognizes a repeat."""
    return next((value for name, value in headers.items() if _KEY_HEADER.fullmatch(name)), None)
