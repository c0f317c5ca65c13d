"""Signed credentials that say which agent, step and call a request comes from."""

import base64
import hmac
from typing import NamedTuple

import orjson

from ...events.masking import Masker

HEADER = "Missionlog-Call"  # carries a ticket to the recorder, which removes it
UNSENT = "Missionlog did not send the request"  # in the recorder's own answers


class Ticket(NamedTuple):
    agent: str
    mission: str = ""  # none for traffic outside any step
    path: str = ""
    cause: int = 0
    call: str = ""
    to: str = ""
    secrets: int = 0  # how many the step knows; when it changes, the recorder fetches them
    round: int = 0  # of a callback: which of the step's commands it answers
    tls_port: int = 0  # if set, the request comes in plain, and is to leave as HTTPS
    cli: int = 0  # of a CLI's traffic: which try of its call this is
    replay: str = ""  # the mission whose traffic answers in place of any host
    price: tuple[float, float] | None = None  # of a model: dollars for a million tokens in, and out
    private: bool = False  # its bodies are kept whole in the private store
    guard: tuple[str, ...] | None = None  # if set, it may reach only public hosts, and these
    keeps_encoded: bool = False  # compressed responses are also stored as sent, for a replay

    def signed(self, masker: Masker, purpose: str) -> str:
        text = base64.urlsafe_b64encode(orjson.dumps(tuple(self))).decode().rstrip("=")
        return f"{text}.{masker.digest(f'{purpose} {text}'.encode(), 16)}"


def verified(credential: str, masker: Masker, purpose: str) -> Ticket | None:
    text, _, signature = credential.partition(".")
    if not credential.isascii():
        return None
    if not hmac.compare_digest(signature, masker.digest(f"{purpose} {text}".encode(), 16)):
        return None
    return Ticket(*orjson.loads(base64.urlsafe_b64decode(f"{text}==")))
