"""How a program of the machine gets onto the pod network. This is the program's side, and `entrance` is the cluster's.

The process makes a network namespace of its own, and hands it to the cluster, which connects it to the hub like a
pod's. It keeps its user, its files and its terminal. The two meet at an abstract Unix socket that is named after the
API server's address, and each deals only with a process of the same user.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import struct
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from kubette.api.errors import InputError
from kubette.formats.urls import is_loopback
from kubette.node.network.netlink import ROUTE
from kubette.node.runtimes.helper import linux

# It comes with descriptors: the namespace, a netlink socket in it, a pidfd, and perhaps a listener.
GREETING = b"kubette enter 1"
MESSAGE_BYTES = 4096
ANSWER_SECONDS = 30.0
_CAP_SYS_ADMIN = 1 << linux.CAPABILITIES.index("SYS_ADMIN")


def address_in(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (80 if parts.scheme == "http" else 443)


def socket_name(api_url: str) -> str:
    host, port = address_in(api_url)
    return f"\0kubette/enter/{port}/{host}"[:100]


def is_own_user(connection: socket.socket) -> bool:
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(uid == os.geteuid())


def enter(api_url: str) -> str:
    """Moves this process, which must have no threads, and returns its new address. Raises `InputError`."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as cluster:
        cluster.settimeout(ANSWER_SECONDS)
        if cluster.connect_ex(socket_name(api_url)):
            raise InputError(f"no cluster with --runtime container runs on this machine at {api_url}")
        if not is_own_user(cluster):
            raise InputError(f"the cluster at {api_url} belongs to another user")
        try:
            _unshare()
            answer = _hand_over(cluster, *address_in(api_url))
            if "error" in answer:
                raise OSError(answer["error"])
            _use_resolver(answer["resolv.conf"])
        except OSError as error:
            raise InputError(f"cannot enter the cluster's network: {error.strerror or error}") from None
    return answer["address"]


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if not linux.permitted_capabilities() & _CAP_SYS_ADMIN:
        linux.unshare("user")
        linux.write("/proc/self/setgroups", "deny")
        linux.write("/proc/self/uid_map", f"{uid} {uid} 1")
        linux.write("/proc/self/gid_map", f"{gid} {gid} 1")
    linux.unshare("net", "mnt")
    linux.mount(None, "/", linux.MS_REC | linux.MS_SLAVE)
    linux.write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")
    linux.write("/proc/sys/net/ipv4/ping_group_range", f"{gid} {gid}")
    linux.bring_up_loopback()


def _hand_over(cluster: socket.socket, host: str, port: int) -> dict[str, str]:
    with contextlib.ExitStack() as stack:
        fds = [
            stack.enter_context(linux.closing(linux.open_namespace("net"))),
            stack.enter_context(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, ROUTE)).fileno(),
            stack.enter_context(linux.closing(linux.pidfd_open(os.getpid()))),
        ]
        if is_loopback(host):  # the cluster answers there, so that the kubeconfig still works
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            fds.append(stack.enter_context(socket.create_server((host, port), family=family)).fileno())
        socket.send_fds(cluster, [GREETING], fds)
    answer: dict[str, str] = json.loads(cluster.recv(MESSAGE_BYTES) or '{"error": "the cluster has stopped"}')
    return answer


def _use_resolver(resolv_conf: str) -> None:
    """The C library would otherwise ask nscd, systemd-resolved or Avahi, none of which knows the cluster's names."""
    _cover("/etc/resolv.conf", resolv_conf)
    if (switch := Path("/etc/nsswitch.conf")).exists():
        _cover(str(switch), re.sub(r"(?m)^\s*hosts\s*:.*", "hosts: files dns", switch.read_text(errors="replace")))
    if os.path.exists(nscd := "/var/run/nscd/socket"):
        _cover(nscd, "")


def _cover(path: str, text: str) -> None:
    """In this process's own mounts."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        os.chmod(file.name, 0o644)
        linux.attach_tree(linux.clone_tree(file.name), os.path.realpath(path))
