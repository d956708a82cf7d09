"""Whose daemon answers at the default address.

Any user can take that port first, and a client runs the code that its daemon serves.
"""

import os
import pwd
import select
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SERVICE_USER = "kernmill"
# A daemon that is starting has its port, and accepts nobody yet.
_LONGEST_WAIT_S = 60.0

# From <linux/netlink.h>, <linux/sock_diag.h>, <linux/inet_diag.h> and <netinet/tcp.h>.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_REQUEST = struct.Struct("=IHH8x BB6x 2s2s16s16s4x8s")
_REPLY = struct.Struct("=4xH10x xB2x 48x 12xII")
_TCP_ESTABLISHED = 1

_Address = tuple[str, int]


class _Socket(NamedTuple):
    state: int
    owner: int
    inode: int


def _by_sock_diag(local: _Address, remote: _Address) -> _Socket | None:
    ports = [port.to_bytes(2, "big") for _, port in (local, remote)]
    hosts = [socket.inet_aton(host) for host, _ in (local, remote)]
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    request = _REQUEST.pack(*header, socket.AF_INET, socket.IPPROTO_TCP, *ports, *hosts, b"\xff" * 8)
    with (
        suppress(OSError),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink,
    ):
        netlink.send(request)
        kind, *fields = _REPLY.unpack(netlink.recv(_REPLY.size).ljust(_REPLY.size))
        if kind == _SOCK_DIAG_BY_FAMILY:
            return _Socket(*fields)
    return None


def _in_proc(local: _Address, remote: _Address) -> _Socket | None:
    """For kernels without inet_diag. A daemon on an IPv6 socket is listed with v4-mapped addresses."""

    def spelled(prefix: bytes, address: _Address) -> str:
        words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
        return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"

    for path, prefix in (("/proc/net/tcp", b""), ("/proc/net/tcp6", bytes(10) + b"\xff\xff")):
        addresses = f": {spelled(prefix, local)} {spelled(prefix, remote)} "
        with suppress(OSError), Path(path).open(encoding="ascii") as table:
            for fields in (line.split() for line in table if addresses in line):
                return _Socket(int(fields[3], 16), int(fields[7]), int(fields[9]))
    return None


def _find(local: _Address, remote: _Address) -> _Socket | None:
    """One that is closed or not yet accepted is held by no process, though Linux lists it as root's."""
    found = _by_sock_diag(local, remote) or _in_proc(local, remote)
    return found if found and found.state == _TCP_ESTABLISHED and found.inode else None


def _may_be_unmapped(user: int) -> bool:
    """In a user namespace, all the users that it does not map read as one overflow id."""
    overflow = 65534
    with suppress(OSError):
        overflow = int(Path("/proc/sys/kernel/overflowuid").read_bytes())
        if user == overflow and Path("/proc/self/uid_map").read_bytes().split()[2:] == [b"4294967295"]:
            return False
    return user == overflow


def _is_service(user: int) -> bool:
    with suppress(KeyError):
        return pwd.getpwnam(_SERVICE_USER).pw_uid == user
    return False


def objection_to_owner(connected: socket.socket) -> str | None:
    """Waits for an IPv4 connection to be accepted, and says why whoever did so is not to be trusted.

    None for this user, root and the system service.
    """
    unknown = "the system does not tell whose it is"
    if sys.platform != "linux":
        return unknown
    local, remote = connected.getsockname(), connected.getpeername()
    deadline = time.monotonic() + (connected.gettimeout() or _LONGEST_WAIT_S)
    hang_up = select.poll()
    hang_up.register(connected, select.POLLRDHUP)
    pause = 50e-6
    while not (theirs := _find(remote, local)):
        if hang_up.poll(0) or time.monotonic() > deadline:
            return "it did not accept the connection"
        time.sleep(pause := min(2 * pause, 0.1))
    if _may_be_unmapped(theirs.owner):
        return unknown
    if theirs.owner in (0, os.geteuid()) or _is_service(theirs.owner):
        return None
    return f"it belongs to another user, with the id {theirs.owner}"
