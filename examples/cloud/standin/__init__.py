"""A stand-in for CB-Spider and MC-Insight. It keeps its state in memory and reaches no cloud."""

from .server import PASSWORD, TOKEN, USERNAME, Cloud, Hold, serving
from .wire import Request

__all__ = ["PASSWORD", "TOKEN", "USERNAME", "Cloud", "Hold", "Request", "serving"]
