"""Sends requests on through the company proxy that the server's own environment names."""
# mitmproxy leaves its headers untyped.
# pyright: reportUnknownMemberType=false, reportUnknownArgumentType=false

import base64
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # pyright: ignore

from mitmproxy.http import HTTPFlow
from mitmproxy.net.http.url import hostport

from ...events.errors import InputError
from ..guard import is_loopback
from .patches import routes


def _credential(proxy: SplitResult) -> dict[str, str]:
    pair = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
    basic = f"Basic {base64.b64encode(pair).decode()}"
    return {"Proxy-Authorization": basic} if proxy.username else {}


def _address(proxy: SplitResult) -> tuple[str, int]:
    return proxy.hostname or "", proxy.port or (443 if proxy.scheme == "https" else 80)


def proxies() -> dict[str, SplitResult]:
    named, found = getproxies_environment(), dict[str, SplitResult]()
    for scheme in ("http", "https"):
        if url := named.get(scheme) or named.get("all"):
            try:
                found[scheme] = proxy = urlsplit(url if "://" in url else f"http://{url}")
                usable = proxy.scheme in ("http", "https") and _address(proxy)[0]
            except ValueError:
                usable = False
            if not usable:
                raise InputError(
                    f"Set {scheme.upper()}_PROXY to an http:// or https:// proxy, or none."
                )
    return found


class Upstream:
    def __init__(self, by_scheme: dict[str, SplitResult], gateway: str) -> None:
        self._proxies, self._named = by_scheme, getproxies_environment()
        self._gateway = urlsplit(gateway).hostname

    def request(self, flow: HTTPFlow) -> None:
        request = flow.request
        proxy = self._proxies.get(request.scheme)
        flow.server_conn.via = None
        if flow.response or proxy is None or is_loopback(request.host):
            return
        target = f"{request.host}:{request.port}"
        if request.host == self._gateway or proxy_bypass_environment(target, self._named):
            return
        # A guarded request is tunnelled to its checked address, or the proxy would look it up anew.
        tunnel = "upgrade" in request.headers or flow in routes
        if request.scheme == proxy.scheme == "http" and not tunnel:
            # In plain, since company proxies seldom allow a tunnel to port 80.
            request.authority = hostport("http", request.host, request.port)
            request.data.host, request.data.port = _address(proxy)
            request.headers.update(_credential(proxy))
        else:
            flow.server_conn.via = ("https" if proxy.scheme == "https" else "http"), _address(proxy)

    def http_connect_upstream(self, flow: HTTPFlow) -> None:
        for proxy in self._proxies.values():
            if _address(proxy) == flow.server_conn.address:
                flow.request.headers.update(_credential(proxy))
