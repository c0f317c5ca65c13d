"""Joins a Ray cluster, and packs what its other nodes need."""

import os
import socket
import tarfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from ..actors import outpost
from ..actors.home import Home
from ..actors.settings import Settings
from ..events.errors import InputError, TooLargeError
from ..gateway.recorder import authority
from . import attachments, driver

_LARGEST = 500 << 20  # of the settings' folder


def _check(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if address == "auto":
        return
    if "://" in address or not host or not port.isdecimal() or int(port) > 65_535:
        raise InputError("--address takes auto, or the HOST:PORT that `ray start --head` printed.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), 10).close()
    except OSError as error:
        raise InputError(f"No Ray answers at {address}: {error.strerror or error}.") from None


@contextmanager
def joined(home: Home, address: str, namespace: str) -> Generator[Any]:
    _check(address)
    options = {"address": address, "runtime_env": {"env_vars": driver.FOR_WORKERS}}
    with driver.run_folder(home), ExitStack() as stack:
        from ray.exceptions import AuthenticationError

        try:
            ray = stack.enter_context(driver.connected(namespace, **options))
        except AuthenticationError:
            raise InputError(
                "The Ray cluster wants its token. Put it in ~/.ray/auth_token or RAY_AUTH_TOKEN."
            ) from None
        except (ConnectionError, RuntimeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot join Ray from this machine: {reason}") from None
        yield ray


def _new_key() -> bytes:
    """One run's key, with which the scribe and the actors prove themselves to each other."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Missionlog")
    always = datetime(2000, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *always)
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return private + builder.sign(key, hashes.SHA256()).public_bytes(pem.Encoding.PEM)


def parcel(settings: Settings) -> bytes:
    home, folder = settings.home, settings.folder
    home.masking_key()
    home.link_key.write_bytes(_new_key())
    kept = [home.path / "masking.key", home.link_key, *home.bundle.parent.iterdir()]
    kept += [] if os.environ.get("MISSIONLOG_TOKEN") else [home.path / "token"]
    files = {Path(outpost.STATE, path.relative_to(home.path)): path for path in kept}
    files[Path(outpost.TRUSTED)] = authority.trusted()
    room, packed = _LARGEST, BytesIO()
    try:
        for path in attachments.walk(folder):
            files[Path(outpost.PROJECT, path.relative_to(folder))] = path
            if (room := room - path.stat().st_size - 1024) < 0:
                raise TooLargeError(
                    f"{folder} is copied to every node, and passes 500 MiB at {path.name}."
                    " Name what agents do not need in a .gitignore there."
                )
        with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, str(name))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return packed.getvalue()
