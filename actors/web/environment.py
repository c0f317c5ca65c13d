"""The variables that send a program's HTTP through the recorder."""

from pathlib import Path

from ...events.masking import Masker
from ..settings import Settings
from .tickets import Ticket

NODE_PROXY = Path(__file__).with_name("node_proxy.cjs")

PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_BUNDLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)


def proxied(proxy: str) -> dict[str, str]:
    """For every host, this machine too."""
    lower = {**dict.fromkeys(PROXIES, proxy), "no_proxy": ""}
    return lower | {name.upper(): value for name, value in lower.items()}


def variables(settings: Settings, masker: Masker, ticket: Ticket) -> dict[str, str]:
    site = settings.site
    proxy = f"http://missionlog:{ticket.signed(masker, site.run)}@127.0.0.1:{site.recorder}"
    return {
        **proxied(proxy),  # the recorder applies the user's own exceptions
        **dict.fromkeys(_BUNDLES, str(settings.home.bundle)),
        "NODE_OPTIONS": f'--require "{NODE_PROXY}"',
    }


def merged(environment: dict[str, str], recording: dict[str, str]) -> dict[str, str]:
    own, added = environment.get("NODE_OPTIONS", ""), recording["NODE_OPTIONS"]
    return environment | recording | {"NODE_OPTIONS": f"{own.replace(added, '')} {added}".strip()}
