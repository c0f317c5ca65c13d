"""The errors that users meet, split by who must act."""

# What reading JSON of an unexpected shape raises
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class MissionlogError(Exception):
    """Its message says what went wrong and what to do, so it is shown without a traceback."""


class InputError(MissionlogError):
    """The user must change what they gave."""


class MalformedError(InputError):
    """A document cannot be parsed, or does not have the expected fields."""


class TooLargeError(InputError):
    """A stated limit on size is passed."""


class NotFoundError(InputError):
    """Nothing has the given name."""


class ForbiddenError(MissionlogError):
    """The caller is known, but may not do this."""


class ConflictError(MissionlogError):
    """The log already holds an event that rules this one out."""


class OverloadedError(MissionlogError):
    """Too many missions are in flight; the same request can succeed later."""


class LogError(MissionlogError):
    """The log cannot be reached or written. The operator must act."""


class DiskFullError(LogError):
    """The log's disk has no room. Work goes on by itself once it has."""


class CallError(MissionlogError):
    """A call, or an agent that was asked, failed. An agent's code may catch it."""


class NotAppliedError(CallError):
    """Raised inside a write to state that it had no effect, so that a retry may send it again."""


class ToolError(CallError):
    """A tool reported an error, or its call was not sent."""


class DeniedError(ToolError):
    """A person did not approve a tool's call."""


class UnansweredError(CallError):
    """A tool's call was sent, and no answer came."""


class FatalError(CallError):
    """A step cannot succeed as it stands, so it is not retried."""


class IncompleteAnswerError(FatalError):
    """A model's reply was refused, malformed or truncated. `text` is what the model wrote."""

    text = ""


class BudgetError(FatalError):
    """The mission's budget is spent, so the call was not made."""

    START = "The mission's budget"  # of its message
