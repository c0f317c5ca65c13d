#!/usr/bin/env python3
"""Run a command in a new network namespace whose only interface is loopback.

    tests/isolate_network.py COMMAND [ARGUMENT...]

Stock Ray contacts cloud metadata addresses when it starts, and Chromium and the vendors' CLIs
contact their makers. A server and its clients must run under the same call. Root is not required
where unprivileged user namespaces are enabled. If isolation fails, the command does not run.
"""

import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

# From <linux/sockios.h> and <net/if.h>. Using them directly avoids a dependency on iproute2.
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 0x1
IFREQ = struct.Struct("16sH22x")


def get_interface_flags(control_socket, name):
    response = fcntl.ioctl(control_socket, SIOCGIFFLAGS, IFREQ.pack(name.encode(), 0))
    return IFREQ.unpack(response)[1]


def is_network_isolated():
    """Return True if no interface other than loopback is up."""
    with socket.socket() as control_socket:
        names = (name for _, name in socket.if_nameindex() if name != "lo")
        return not any(get_interface_flags(control_socket, name) & IFF_UP for name in names)


def enter_network_namespace():
    user_id, group_id = os.geteuid(), os.getegid()
    try:
        os.unshare(os.CLONE_NEWNET)
    except PermissionError:
        # The ids map to themselves, so the command keeps its user and gets no capability.
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user_id} {user_id} 1")
        Path("/proc/self/gid_map").write_text(f"{group_id} {group_id} 1")
    with socket.socket() as control_socket:
        flags = get_interface_flags(control_socket, "lo") | IFF_UP
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, IFREQ.pack(b"lo", flags))


def main():
    if not (command := sys.argv[1:]):
        sys.exit(f"Usage: {sys.argv[0]} COMMAND [ARGUMENT...]")
    try:
        enter_network_namespace()
    except OSError as error:
        sys.exit(
            f"Cannot create a network namespace: {error.strerror}. "
            "Run as root, or enable unprivileged user namespaces."
        )
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec preserves that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")


if __name__ == "__main__":
    main()
