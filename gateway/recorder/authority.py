"""The recorder's certificate authority, which only the programs that it records trust."""

import os
import ssl
from pathlib import Path
from typing import Any, cast

import certifi

from ...actors.home import Home
from ...events.errors import InputError


def trusted() -> Path:
    """The certificates that upstream servers are checked against."""
    named = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
    return Path(named or ssl.get_default_verify_paths().cafile or certifi.where()).absolute()


def prepare(home: Home) -> None:
    folder = home.bundle.parent
    own = folder / "mitmproxy-ca-cert.pem"
    if not home.bundle.exists():  # it is written last, so a half-made authority is made again
        from mitmproxy.certs import CertStore

        cast(Any, CertStore).create_store(
            folder, "mitmproxy", 2048, "Missionlog", "Missionlog recorder"
        )
    try:
        home.bundle.write_bytes(trusted().read_bytes() + b"\n" + own.read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot use the certificates in {error.filename}: {error.strerror}."
        ) from None
