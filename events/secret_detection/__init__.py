"""Decides what counts as a secret. `events/masking.py` replaces what this package finds."""

from .names import is_secret_name, is_secret_variable
from .scanner import SecretSpan, find_secrets, is_secret_field, may_contain_secret
from .values import is_weak_value

__all__ = [
    "SecretSpan",
    "find_secrets",
    "is_secret_field",
    "is_secret_name",
    "is_secret_variable",
    "is_weak_value",
    "may_contain_secret",
]
