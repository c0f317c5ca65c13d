"""Turns texts into vectors, with an embeddings API or with a local model."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import httpx2
import numpy as np
import orjson

from ....events.errors import CallError
from ...logbook import Logbook
from ...programs import inherited
from ...web.environment import PROXIES
from ..host import Host
from ..kinds import DocSearchSettings
from .snapshot import Vectors

_ENCODER = str(Path(__file__).with_name("encoder.py"))
_PATIENCE = 120  # seconds for which an API may be silent
_PAUSES = (1, 4)  # seconds before a busy API is asked again


def _unit(rows: object, count: int) -> Vectors:
    vectors = np.array(rows, np.float32)
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
        raise ValueError
    if not np.isfinite(vectors).all():
        raise ValueError
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))


class Api:
    batch = 64

    def __init__(self, own: DocSearchSettings, host: Host) -> None:
        self._own, self._http, self._url = own, host.http, f"{own.base_url}/embeddings"

    async def _post(self, texts: list[str]) -> httpx2.Response:
        [key], name = self._own.secrets(), self._own.api_key_env
        if name and not (key and key.isascii() and key.isprintable()):
            raise CallError(f"The embeddings API needs a key: set {name} in .env.")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        body = {"model": self._own.model, "input": texts}
        timeout = min(_PATIENCE, self._own.timeout / 4)
        try:
            return await self._http.post(self._url, json=body, headers=headers, timeout=timeout)
        except httpx2.HTTPError as error:
            raise CallError(f"{self._url} gave no answer: {error!r}.") from None

    async def embed(self, texts: list[str]) -> Vectors:
        answer = await self._post(texts)
        for pause in _PAUSES:
            if answer.status_code in (429, 503):
                await asyncio.sleep(pause)
                answer = await self._post(texts)
        if not answer.is_success:
            said = answer.text.replace(self._own.secrets()[0] or "\0", "***")[:300]
            raise CallError(f"{self._url} answered {answer.status_code}: {said}")
        try:
            data = sorted(orjson.loads(answer.content)["data"], key=lambda one: one.get("index", 0))
            return _unit([one["embedding"] for one in data], len(texts))
        except ValueError, LookupError, TypeError, AttributeError:
            raise CallError(f"{self._url} did not give one embedding for each text.") from None

    def close(self) -> None:
        """The host owns the connections."""


def _environment() -> dict[str, str]:
    """The user's cache and hub, and no recorder: a model's weights are no mission's traffic."""
    proxies = [
        name
        for name, value in os.environ.items()
        if name.lower() in (*PROXIES, "no_proxy") and not value.startswith("http://missionlog:")
    ]
    hub = [name for name in os.environ if name.startswith(("HF_", "SSL_CERT_", "XDG_CACHE_"))]
    return inherited([*proxies, *hub, "PYTHONUSERBASE", "PYTHONPATH"]) | {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "OPENBLAS_NUM_THREADS": "1",  # the encoder gives each text a thread
    }


class Local:
    """The model has a process of its own, since loading it would hold the GIL for seconds."""

    batch = 32

    def __init__(self, own: DocSearchSettings, host: Host) -> None:
        self._model, self._settings = own.model, host.settings
        self._child: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()  # kept by a thread even if its caller is cancelled

    def _start(self) -> subprocess.Popen[bytes]:
        with Logbook(self._settings.home, "docsearch", self._settings.masker()).pipe() as errors:
            return subprocess.Popen(
                [sys.executable, "-P", _ENCODER, self._model],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=self._settings.folder,
                env=_environment(),
            )

    def _ask(self, texts: list[str]) -> Vectors:
        with self._turn:
            if not self._child or self._child.poll() is not None:
                self._child = self._start()
            asking, answering = self._child.stdin, self._child.stdout
            assert asking and answering
            with suppress(BrokenPipeError):
                asking.write(orjson.dumps(texts) + b"\n")
                asking.flush()
            try:
                answer = orjson.loads(answering.readline())
                if not isinstance(answer, str):
                    return _unit(answer, len(texts))
            except ValueError:
                answer = "it stopped. What it printed is in logs/docsearch.log"
            self.close()
            raise CallError(f"The model {self._model} cannot be used: {answer}.")

    async def embed(self, texts: list[str]) -> Vectors:
        return await asyncio.to_thread(self._ask, texts)

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.wait()
