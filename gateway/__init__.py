"""Everything that crosses HTTP: the REST routes, their guard, and the Python client."""

from .client import ApiError, AsyncClient, Client

__all__ = ["ApiError", "AsyncClient", "Client"]
