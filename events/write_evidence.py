"""Decides whether a failed try of a write may be sent again."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType
from typing import Literal

from .error_evidence import collect_findings, get_declared_evidence, is_assertion
from .errors import UnansweredError
from .model import WriteEvidence
from .request_content import remove_generated_values, remove_timestamps

type RequestOutcome = Literal["pending", "applied", "not_applied", "unknown", "unanswered"]

_UNCERTAIN = ("unknown", "unanswered")


class RepeatRefusedError(UnansweredError):
    """A request inside a write was not sent, because it could apply that write twice."""

    def __init__(self, message: str, write_evidence: WriteEvidence) -> None:
        super().__init__(message)
        self.write_evidence = write_evidence


@dataclass(slots=True)
class _Timeline:
    """Orders the outcomes and exceptions of one try."""

    seq: int = 0
    failure_seq: int = 0  # of the latest request that did not succeed
    uncertain_seq: int = 0  # of the latest request of unknown outcome

    def allocate_seq(self) -> int:
        self.seq += 1
        return self.seq


@dataclass(slots=True)
class TrackedRequest:
    """An HTTP request, or a nested write call. Its sender calls `record_outcome`."""

    timeline: _Timeline
    fingerprint: str
    step_fingerprint: str  # without timestamps, for comparing it with other calls' requests
    key_digest: str | None
    outcome: RequestOutcome = "pending"
    outcome_seq: int = 0
    is_redirected: bool = False
    error: BaseException | None = None

    def record_outcome(self, outcome: RequestOutcome) -> None:
        self.outcome_seq = self.timeline.allocate_seq()
        self.outcome = outcome
        if outcome != "applied":
            self.timeline.failure_seq = self.outcome_seq
        if outcome in _UNCERTAIN:
            self.timeline.uncertain_seq = self.outcome_seq

    def record_error(self, error: BaseException) -> None:
        """Call this while `error` is being handled, before the response's status is known."""
        self.error = error
        findings = collect_findings(error, include_earlier_tries=False)
        self.record_outcome("not_applied" if findings == {"not_applied"} else "unanswered")


class WriteTracker:
    """Collects the evidence about one try of a write."""

    def __init__(
        self,
        digest: Callable[[bytes], str],
        required_keys: Iterable[str] = (),
        is_repeat: Callable[[str, str | None], bool] | None = None,
    ) -> None:
        """`required_keys` are the `idempotency_keys` of the earlier try that this one repeats.

        `is_repeat` takes a fingerprint and a key's digest, and checks them against other calls.
        """
        self._digest = digest
        self._required_keys = frozenset(required_keys)
        self._is_repeat = is_repeat
        self._timeline = _Timeline()
        self._requests: list[TrackedRequest] = []  # the unsafe ones
        self._get_requests: list[TrackedRequest] = []  # since the latest unsafe request
        self._latest: dict[str, TrackedRequest] = {}  # by fingerprint
        self._similar: dict[str, list[TrackedRequest]] = {}  # ignoring generated values
        self._exception_seqs: dict[CodeType, int] = {}
        self._coroutine_exception_seq = 0
        self._read_errors: list[BaseException] = []
        self._has_unsafe_request = False
        self._has_key_mismatch = False
        self._has_untracked_effect = False
        self._state: Literal["running", "ended", "declared_not_applied"] = "running"

    @property
    def has_requests(self) -> bool:
        return bool(self._requests or self._get_requests)

    @property
    def idempotency_keys(self) -> list[str]:
        """The digests of the keys that may have taken effect, in this try or an earlier one."""
        digests = {request.key_digest for request in self._list_possibly_applied()}
        return sorted(self._required_keys.union(filter(None, digests)))

    def collect_unknown_requests(self) -> dict[str, str]:
        """Return the value of `CallEnded.unknown_requests`."""
        confirmed_keys = self._collect_confirmed_keys()
        return {
            request.step_fingerprint: request.key_digest or ""
            for request in self._list_possibly_applied()
            if request.outcome != "applied" and request.key_digest not in confirmed_keys
        }

    def list_applied_fingerprints(self) -> list[str]:
        return [one.step_fingerprint for one in self._list_requests() if one.outcome == "applied"]

    def begin_request(
        self, target: str, content: bytes, key: str | None = None, is_safe: bool = False
    ) -> TrackedRequest:
        """Register a request before its first byte is sent, or raise `RepeatRefusedError`.

        `target` names the method and the endpoint, which are the scope of the idempotency `key`.
        Requests with equal `target` and `content` are the same request. One that `is_safe` by its
        method counts as the write itself, unless the write has an unsafe request for that.
        """
        prefix = target.encode(errors="backslashreplace") + b"\n"
        key_digest = self._digest(prefix + key.encode(errors="backslashreplace")) if key else None
        fingerprints = (self._digest(prefix + one) for one in (content, remove_timestamps(content)))
        request = TrackedRequest(self._timeline, next(fingerprints), next(fingerprints), key_digest)
        if is_safe and (self._has_unsafe_request or self._state != "running"):
            if self._state == "running":
                self._get_requests.append(request)
            return request
        similar = self._similar.setdefault(
            self._digest(prefix + remove_generated_values(content)), []
        )
        if evidence := self._check_repeat(request, similar):
            raise RepeatRefusedError(
                f"{target} was not sent again: an equal request in this step may have been"
                " applied. Send both with one Idempotency-Key header to allow the retry, or use"
                ' effect="read" for a call that changes nothing.',
                evidence,
            )
        if self._state == "declared_not_applied":  # by a task or thread that outlived the try
            raise RepeatRefusedError(
                f"{target} was not sent: its write has already failed, and may be retried.",
                "not_applied",
            )
        if self._state == "running":
            is_new = not is_safe and key_digest not in self._required_keys
            if is_new and self._has_unconfirmed_keys():
                self._has_key_mismatch = True
                raise RepeatRefusedError(
                    f"{target} was not sent: an earlier try of this write may have been applied,"
                    " and had another idempotency key. Use get_idempotency_key() for a stable one.",
                    "unanswered",
                )
            if not is_safe:
                self.record_unsafe_attempt()
            (self._get_requests if is_safe else self._requests).append(request)
            self._latest[request.fingerprint] = request
            similar.append(request)
        return request

    def _check_repeat(
        self, request: TrackedRequest, similar: list[TrackedRequest]
    ) -> WriteEvidence | None:
        """Return the evidence about the earlier request that `request` would repeat, if any."""
        key_digest = request.key_digest
        for earlier in similar if self._timeline.uncertain_seq else ():
            is_same_key = key_digest and earlier.key_digest == key_digest
            if earlier.outcome in _UNCERTAIN and not is_same_key:
                return "unknown" if earlier.outcome == "unknown" else "unanswered"
        earlier = self._latest.get(request.fingerprint)
        is_same_key = key_digest and earlier and earlier.key_digest == key_digest
        if earlier and not is_same_key and self._has_failed_after(earlier):
            return "unknown"
        if self._is_repeat and self._is_repeat(request.step_fingerprint, key_digest):
            return "unknown"
        return None

    def _has_failed_after(self, earlier: TrackedRequest) -> bool:
        """A failure after an applied request distinguishes a retry from a deliberate repetition."""
        if earlier.outcome != "applied":
            return False
        timeline = self._timeline
        seq = timeline.failure_seq if earlier.is_redirected else timeline.uncertain_seq
        seq = max(seq, self._coroutine_exception_seq)
        frame = inspect.currentframe()
        while frame:  # a retry loop is on the stack, unlike a helper that handles its own exception
            seq = max(seq, self._exception_seqs.get(frame.f_code, 0))
            frame = frame.f_back
        return seq > earlier.outcome_seq

    def record_exception(self, code: CodeType) -> None:
        """An exception has reached `code`, which is not part of an HTTP client."""
        self._exception_seqs[code] = seq = self._timeline.allocate_seq()
        if code.co_flags & inspect.CO_COROUTINE:  # it may send from another task or thread
            self._coroutine_exception_seq = seq

    def record_unsafe_attempt(self) -> None:
        """The GET requests before an unsafe request only prepare it, even if it cannot connect."""
        self._has_unsafe_request = True
        self._get_requests = []

    def record_untracked_effect(self) -> None:
        """The outcome of such an effect is not visible, so no later error can rule it out."""
        self._has_untracked_effect = True

    def record_read_error(self, error: BaseException) -> None:
        self._read_errors.append(error)

    def classify_error(self, error: BaseException) -> WriteEvidence:
        evidence = self._weigh_error(error)
        if evidence == "not_applied" and self._required_keys:
            evidence = "idempotent"  # the earlier try may still have been applied
        self._state = "declared_not_applied" if evidence == "not_applied" else "ended"
        return evidence

    def classify_result(self) -> WriteEvidence | None:
        """Return None unless the function returned normally after a request of unknown outcome."""
        self._state = "ended"
        if self._has_key_mismatch:
            return "unanswered"
        if not self.has_requests or not (outcomes := self._collect_open_outcomes()):
            return None
        if self._are_all_keyed() and not self._has_untracked_effect:
            return "idempotent"
        return "unknown" if outcomes == {"unknown"} else "unanswered"

    def _weigh_error(self, error: BaseException) -> WriteEvidence:
        if self._has_key_mismatch:
            return "unanswered"
        # An error that one request raised says nothing about the other requests.
        errors = [request.error for request in (*self._requests, *self._get_requests)]
        is_own = not any(other is error for other in (*errors, *self._read_errors))
        if is_own and is_assertion(error):
            return "not_applied"
        declared = get_declared_evidence(error)
        if is_own and declared in ("not_applied", "idempotent"):
            self._get_requests = []  # they are the handshake of the transport that raised `error`
        findings = collect_findings(error)
        has_other_effects = "not_http" in findings or (
            self._has_untracked_effect and not (is_own and declared)
        )
        if not has_other_effects:
            if self._are_all_keyed() or (declared == "idempotent" and not self._requests):
                return "idempotent"
            # An unrecognized exception is no evidence, but neither does it cancel a rejection.
            accepted = {"not_applied", "unrecognized"} if self._requests else {"not_applied"}
            if findings <= accepted and not self._list_possibly_applied():
                return "not_applied"
        is_unanswered = "unanswered" in findings or self._collect_open_outcomes() - {"unknown"}
        return "unanswered" if is_unanswered else "unknown"

    def _list_requests(self) -> list[TrackedRequest]:
        requests = list(self._requests)  # other threads may be adding requests
        if all(request.outcome == "not_applied" for request in requests):
            requests += self._get_requests  # otherwise they poll for an unsafe request's result
        return requests

    def _list_possibly_applied(self) -> list[TrackedRequest]:
        return [request for request in self._list_requests() if request.outcome != "not_applied"]

    def _are_all_keyed(self) -> bool:
        requests = self._list_possibly_applied()
        return bool(requests) and all(request.key_digest for request in requests)

    def _collect_confirmed_keys(self) -> set[str]:
        requests = self._list_requests()
        return {r.key_digest for r in requests if r.key_digest and r.outcome == "applied"}

    def _has_unconfirmed_keys(self) -> bool:
        """Once the earlier try's requests have all succeeded, any further request is a new one."""
        return bool(self._required_keys and self._required_keys - self._collect_confirmed_keys())

    def _collect_open_outcomes(self) -> set[RequestOutcome]:
        confirmed_keys = self._collect_confirmed_keys()
        return {
            request.outcome
            for request in self._list_possibly_applied()
            if request.outcome != "applied" and request.key_digest not in confirmed_keys
        }

    async def run_nested_write[T](
        self, name: str, request: str, perform: Callable[[], Awaitable[T]]
    ) -> T:
        """Track a write call inside this write, such as `ctx.tool`, as one request."""
        tracked = self.begin_request(f"Call {name}", request.encode(errors="backslashreplace"))
        nested = WriteTracker(self._digest, is_repeat=self._is_repeat)
        try:
            with current_tracker.set(nested):
                result = await perform()
        except BaseException as error:
            tracked.error = error
            evidence = nested.classify_error(error)
            tracked.record_outcome("unknown" if evidence == "idempotent" else evidence)
            raise
        tracked.record_outcome("unknown" if nested.classify_result() else "applied")
        return result


current_tracker: ContextVar[WriteTracker | None] = ContextVar("write_tracker", default=None)


async def run_nested_call[T](
    name: str, request: Callable[[], str], effect: str, perform: Callable[[], Awaitable[T]]
) -> T:
    """Run a call that is inside another. The requests of a nested read are not unsafe."""
    if (tracker := current_tracker.get()) is None:
        return await perform()
    if effect == "write":
        return await tracker.run_nested_write(name, request(), perform)
    try:
        with current_tracker.set(None):
            return await perform()
    except Exception as error:
        tracker.record_read_error(error)
        raise
