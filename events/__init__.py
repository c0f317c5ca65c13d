"""What happened: event types, the log, the journal and the folds."""

from typing import Any

type Json = dict[str, Any]
