"""Where a URL that a model chose may lead: to public addresses, and to hosts that are allowed."""

import asyncio
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64, _UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Some versions of Python take these for global. The last is Azure's service for its own VMs.
_RESERVED = [
    ip_network(block)
    for block in ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")
]


class OutOfReach(Exception):
    pass


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(inner)
        if address not in _UNICAST:
            return False
    reserved = address.is_multicast or any(address in block for block in _RESERVED)
    return address.is_global and not reserved


def is_allowed(host: str, port: int, allow: Iterable[str]) -> bool:
    name = host.lower().removesuffix(".")
    written = f"[{name}]" if ":" in name else name
    return any(entry.lower() in (name, written, f"{written}:{port}") for entry in allow)


async def public_addresses(host: str, port: int) -> list[str]:
    """Connect to one of these, and not to the name: its next lookup may give others."""
    try:
        # Numbers too, since only the resolver knows all of their spellings.
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError, ValueError:
        raise OutOfReach(f"the name {host} cannot be resolved.") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not all(is_public(ip_address(address)) for address in addresses):
        raise OutOfReach(
            f"{host} is not a public address. To permit it, list it under `allow` in the"
            " settings of the tool server."
        )
    return addresses
