"""CB-Spider: how to reach it, how it spells requests, and how to read its errors."""

import base64
import os
from typing import Any, cast

import httpx2

from ..kinds import CloudHawkSettings
from ..service import Service

_WORDS = {"vpc": "VPC", "vm": "VM", "vms": "VMs", "ip": "IP", "cidr": "CIDR", "ipv4": "IPv4_"}


def spider(own: CloudHawkSettings, http: httpx2.AsyncClient) -> Service:
    user, password = (os.environ.get(name, "") for name in (own.username_env, own.password_env))
    pair = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    headers = {"Authorization": f"Basic {pair}"} if user or password else {}
    credentials = f"{own.username_env} and {own.password_env}"
    return Service("CB-Spider", str(own.url), http, headers, credentials)


def spelled(value: Any) -> Any:
    """With CB-Spider's names for fields, and with text for numbers and booleans."""
    if isinstance(value, dict):
        return {
            "".join(_WORDS.get(word, word.title()) for word in name.split("_")): spelled(field)
            for name, field in cast(dict[str, Any], value).items()
        }
    if isinstance(value, list):
        return list(map(spelled, cast(list[Any], value)))
    return value if isinstance(value, str) else str(value).lower()


# Every failure is a 500, and only its words tell which.
def absent(error: Exception, name: str) -> bool:
    texts = f"'{name}' does not exist", f" {name}: does not exist"
    return any(text in str(error) for text in texts)


def taken(error: Exception, name: str) -> bool:
    return f"'{name}' already exists" in str(error)


STRAY = "A VM that CB-Spider did not record may be billed"
