"""The whole vocabulary of the log: every event type."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from .values import Body, Failure, File, Frozen, Limits, Usage, Value

EPOCH = datetime.fromtimestamp(0, UTC)

type Effect = Literal["read", "idempotent", "write"]
type Status = Literal["registered", "running", "waiting", "completed", "failed", "cancelled"]
type ExchangeKind = Literal["prompt", "tool-call", "model", "callback", "other"]
type Decision = Literal["retry", "result", "fail"]
type WriteEvidence = Literal["not_applied", "idempotent", "unknown", "unanswered"]
"""What is known about a try of a write that did not succeed.

- `not_applied`: it had no effect, so it may be sent again.
- `idempotent`: it may be sent again with the same idempotency keys.
- `unknown`: it ended with an error that does not rule out an effect, such as a 5xx status.
- `unanswered`: it was sent, and no response arrived.
"""
type CallKind = Literal["model", "tool", "own"]  # `own`: the clock, a list of tools and the like
type Scope = Literal["call", "mission", "session"]


class Envelope(Frozen):
    """What stays of an event when its content is erased. It holds no text of the user's."""

    mission: str = Field(default="", exclude=True)
    seq: int = Field(default=0, exclude=True)  # given by the log, as is the time
    time: datetime = Field(default=EPOCH, exclude=True)
    path: str = Field(default="", exclude=True)  # `step#visit`, then `/key` for each ask on the way
    key: str = Field(default="", exclude=True)  # the keyed digest that names a call
    ordinal: int = Field(
        default=1, exclude=True
    )  # tells repeats apart, such as the tries of a call
    agent: str = Field(default="", exclude=True)
    cause: int = Field(default=0, exclude=True)  # the seq of the event that led to this one

    slot: ClassVar[str] = ""
    """The log takes one event per slot, path, key and ordinal. Rival outcomes share a slot."""


class MissionRegistered(Envelope):
    type: Literal["MissionRegistered"] = Field(default="MissionRegistered", exclude=True)
    title: str
    text: Value
    workflow: Value
    files: Value | None = None  # a JSON list of `File`
    fingerprint: str | None = None  # of a request that had an idempotency key
    budget: Limits | None = None
    allowed: tuple[str, ...] | None = None  # tools that need no approval
    session: str | None = None  # of a turn in a chat
    chat: Value | None = None  # what a turn is told besides its text, as a JSON object
    view_of: str | None = None  # of a view's tool call: the mission that shows the view
    parent: str | None = None  # of a fork
    at: str | None = None  # the path of the step at which it was forked
    legacy: Value | None = None  # the answers, writes and models that its steps go by


class MissionStarted(Envelope):
    type: Literal["MissionStarted"] = Field(default="MissionStarted", exclude=True)


class MissionErased(Envelope):
    """The events before this one have lost their payloads."""

    type: Literal["MissionErased"] = Field(default="MissionErased", exclude=True)


class MissionImported(Envelope):
    """The events before this one came in a bundle."""

    type: Literal["MissionImported"] = Field(default="MissionImported", exclude=True)
    signer: str  # a public key


class PreferencesChanged(Envelope):
    type: Literal["PreferencesChanged"] = Field(default="PreferencesChanged", exclude=True)
    changes: Value  # a JSON object; null removes a name


class MissionEnded(Envelope):
    slot = "mission outcome"


class MissionCompleted(MissionEnded):
    type: Literal["MissionCompleted"] = Field(default="MissionCompleted", exclude=True)


class MissionFailed(MissionEnded):
    type: Literal["MissionFailed"] = Field(default="MissionFailed", exclude=True)
    failure: Failure


class MissionCancelled(MissionEnded):
    type: Literal["MissionCancelled"] = Field(default="MissionCancelled", exclude=True)


class StepAssigned(Envelope):
    type: Literal["StepAssigned"] = Field(default="StepAssigned", exclude=True)
    text: Value
    inputs: tuple[str, ...] = ()  # the paths of the steps whose outputs it gets
    handed: Value | None = None  # the inputs that an asker gives, as a JSON object
    files: Value | None = None
    chat: Value | None = None
    legacy: Value | None = None
    instructions: str = ""
    timeout: float
    retries: int
    settings: Value  # the agent's, for the record only: code is never taken from the log


class StepResumed(Envelope):
    """A new process took the step over. From here on the earlier one is refused."""

    type: Literal["StepResumed"] = Field(default="StepResumed", exclude=True)
    crashed: bool  # the agent's process died alone, so this step may be the reason


class StepRetried(Envelope):
    type: Literal["StepRetried"] = Field(default="StepRetried", exclude=True)
    failure: Failure
    delay: float
    failed_calls: tuple[str, ...] | None = None  # the keys of the calls whose errors ended it
    # The key of a write with no response that ended the attempt. This uses up no retry: the next
    # attempt waits in that call until a person settles it.
    unanswered_call: str | None = None


class StepWithdrawn(Envelope):
    """The agent that asked for this step no longer wants the answer."""

    type: Literal["StepWithdrawn"] = Field(default="StepWithdrawn", exclude=True)


class StepEnded(Envelope):
    slot = "step outcome"
    code: str | None = None  # the SHA-256 of the module that ran


class StepCompleted(StepEnded):
    type: Literal["StepCompleted"] = Field(default="StepCompleted", exclude=True)
    output: Value
    reused: bool | None = None  # from a fork's parent


class StepFailed(StepEnded):
    type: Literal["StepFailed"] = Field(default="StepFailed", exclude=True)
    failure: Failure


class StepCancelled(StepEnded):
    type: Literal["StepCancelled"] = Field(default="StepCancelled", exclude=True)


class FileSaved(Envelope):
    type: Literal["FileSaved"] = Field(default="FileSaved", exclude=True)
    file: File


class WorkspaceSaved(Envelope):
    """What a CLI's run changed. It takes the place of an earlier run's."""

    type: Literal["WorkspaceSaved"] = Field(default="WorkspaceSaved", exclude=True)
    files: tuple[File, ...]
    removed: tuple[str, ...]


class CallStarted(Envelope):
    type: Literal["CallStarted"] = Field(default="CallStarted", exclude=True)
    name: str
    label: str  # the readable form of the key: branch, name and count
    effect: Effect
    kind: CallKind | None = None
    request: Value
    body: Body | None = None  # of an HTTP request, or the messages of `ctx.model()`
    reused: bool | None = None  # it is answered from a fork's parent
    hints: dict[str, str] | None = None  # keyed digests that tell it from equal calls
    code_version: str | None = None  # a digest of the source, if its function captures values
    label_suffix: int | None = None  # `~N`, added to a label that another call already had
    cleanup: bool | None = None  # the code was handling an exception or a cancel
    held: bool | None = None  # this try is not sent: it only carries a question for a person
    diverged: bool | None = None  # it is held because it differs from the recorded call
    replaces: str | None = None  # the key of the call that it diverges from or repeats
    origin: str | None = None  # the key of the call whose idempotency key it inherits
    idempotency_key: str | None = None  # a keyed digest of the key in the request's header


class CallEnded(Envelope):
    slot = "call outcome"
    evidence: WriteEvidence | None = None  # about a write that did not clearly succeed
    idempotency_keys: tuple[str, ...] | None = None  # digests, if the evidence is `idempotent`
    # By the keyed fingerprint of each request of unknown outcome: its key's digest, or "".
    unknown_requests: dict[str, str] | None = None


class CallCompleted(CallEnded):
    type: Literal["CallCompleted"] = Field(default="CallCompleted", exclude=True)
    result: Value


class CallFailed(CallEnded):
    type: Literal["CallFailed"] = Field(default="CallFailed", exclude=True)
    failure: Failure


class CallDoubted(CallEnded):
    """A person must settle a write whose outcome is unknown, or a call that diverged."""

    type: Literal["CallDoubted"] = Field(default="CallDoubted", exclude=True)
    reason: str
    diff: str | None = None  # of a divergence: the recorded call against this one


class CallSettled(Envelope):
    type: Literal["CallSettled"] = Field(default="CallSettled", exclude=True)
    decision: Decision | Literal["withdrawn"]  # the step withdraws a divergence that has ended
    result: Value | None = None
    by: str | None = None


class ApprovalRequested(Envelope):
    type: Literal["ApprovalRequested"] = Field(default="ApprovalRequested", exclude=True)
    tool: str
    effect: Effect
    arguments: Value
    repeats: bool | None = None  # a write of a fork's parent
    restores_secrets: bool | None = None  # so only a decision about this very call covers it


class ApprovalDecided(Envelope):
    """By a person, or `withdrawn` by the step, which no longer waits."""

    type: Literal["ApprovalDecided"] = Field(default="ApprovalDecided", exclude=True)
    tool: str
    decision: Literal["approve", "deny", "withdrawn"]
    scope: Scope = "call"
    reason: str = ""
    by: str | None = None


class ThoughtFormed(Envelope):
    """What a model said before it acted."""

    type: Literal["ThoughtFormed"] = Field(default="ThoughtFormed", exclude=True)
    round: int
    text: Value


class ActionChosen(Envelope):
    type: Literal["ActionChosen"] = Field(default="ActionChosen", exclude=True)
    round: int
    action: str  # the id that its observation has too
    tool: str
    arguments: Value


class ObservationMade(Envelope):
    """What went back to the model."""

    type: Literal["ObservationMade"] = Field(default="ObservationMade", exclude=True)
    round: int
    action: str
    tool: str
    text: Value
    failed: bool
    views: Value | None = None  # a JSON list of the `ui://` resources that came with it


class UsageReported(Envelope):
    """A CLI's own account. The budget goes by the exchanges."""

    type: Literal["UsageReported"] = Field(default="UsageReported", exclude=True)
    usage: Usage


class CallbackReceived(Envelope):
    """An outside agent's report. The ordinal is the command that it answers."""

    type: Literal["CallbackReceived"] = Field(default="CallbackReceived", exclude=True)
    output: Value | None = None
    failure: Failure | None = None


class ExchangeStarted(Envelope):
    """An HTTP request, before it leaves. The key names the exchange."""

    type: Literal["ExchangeStarted"] = Field(default="ExchangeStarted", exclude=True)
    kind: ExchangeKind
    sender: str
    receiver: str
    call: str | None = None
    method: str
    url: str
    version: str
    headers: str
    body: Body
    gist: str | None = None  # of a CLI's call to a model: a digest, by which a rerun knows it
    replayed: bool | None = None  # it is answered from the log


class ExchangeContinued(Envelope):
    """A WebSocket message, or a part of an event stream that has no end."""

    type: Literal["ExchangeContinued"] = Field(default="ExchangeContinued", exclude=True)
    form: Literal["text", "binary", "stream"]
    from_client: bool
    body: Body


class ExchangeEnded(Envelope):
    """The response, or as much of it as came before the error."""

    type: Literal["ExchangeEnded"] = Field(default="ExchangeEnded", exclude=True)
    status: int | None = None
    headers: str = ""
    body: Body | None = None
    encoded_body: Body | None = None  # under `missionlog record`: a compressed body as it was sent
    error: str | None = None
    usage: Usage | None = None


type Event = Annotated[
    MissionRegistered
    | MissionStarted
    | MissionErased
    | MissionImported
    | PreferencesChanged
    | MissionCompleted
    | MissionFailed
    | MissionCancelled
    | StepAssigned
    | StepResumed
    | StepRetried
    | StepWithdrawn
    | StepCompleted
    | StepFailed
    | StepCancelled
    | FileSaved
    | WorkspaceSaved
    | UsageReported
    | CallStarted
    | CallCompleted
    | CallFailed
    | CallDoubted
    | CallSettled
    | ApprovalRequested
    | ApprovalDecided
    | ThoughtFormed
    | ActionChosen
    | ObservationMade
    | CallbackReceived
    | ExchangeStarted
    | ExchangeContinued
    | ExchangeEnded,
    Field(discriminator="type"),
]

ENDINGS: dict[str, Status] = {
    "MissionCompleted": "completed",
    "MissionFailed": "failed",
    "MissionCancelled": "cancelled",
}
STEP_OUTCOMES = frozenset({"StepCompleted", "StepFailed", "StepCancelled"})
# A step begins to wait for a person, and stops.
QUESTIONS = frozenset({"CallDoubted", "ApprovalRequested"})
ANSWERS = frozenset({"CallSettled", "ApprovalDecided"})
EVIDENCE = frozenset({"ExchangeStarted", "ExchangeContinued", "ExchangeEnded"})  # no actor needs it


def step_of(path: str) -> str:
    """The name of the workflow's step that a path belongs to."""
    return path.partition("#")[0]


def visit_of(path: str) -> int:
    return int(path.partition("#")[2].partition("/")[0])


def asker_of(path: str) -> str:
    """The path of the step that asked for this one. Empty where the conductor assigned it."""
    return path.rpartition("/")[0]


def within(path: str, ancestor: str) -> bool:
    return path == ancestor or path.startswith(f"{ancestor}/")
