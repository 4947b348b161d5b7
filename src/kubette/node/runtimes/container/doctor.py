"""What containers need of the machine. Each need is tried for real, and a failure comes with its cure.

`kubette doctor` prints every finding. The container runtime makes the same trials at its start, and refuses with the
same words.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from kubette.api.errors import InputError
from kubette.node.network import expressions as nft
from kubette.node.network import links, netlink, nftables
from kubette.node.runtimes.helper import linux
from kubette.node.runtimes.launcher import cgroups
from kubette.node.runtimes.launcher.helper import Helper, SetupError
from kubette.node.runtimes.launcher.ids import IdMaps, container_ids, user_name
from kubette.node.runtimes.launcher.networks import NetworkNamespace

USER_NAMESPACES, SUBORDINATE_IDS = "user namespaces", "subordinate ids"
# The settings that forbid user namespaces, each with the value that does so and the one that cures it.
_SWITCHES = (
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)
_IN_DOCKER = "in Docker or Podman, run the container with --privileged"


class Finding(NamedTuple):
    subject: str
    text: str
    cure: str = ""  # empty if all is well
    fatal: bool = False  # whether no container can run until then

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}" + (f"\n  To cure it, {self.cure}" if self.cure else "")


def start_helper(folder: Path) -> Helper:
    """One that can run containers whose files are in the folder. Raises `InputError`."""
    helper, findings = _examine(folder)
    if problems := [str(each) for each in findings if each.fatal]:
        if helper:
            helper.close()
        raise InputError("this machine cannot run containers.\n" + "\n".join(problems))
    assert helper
    return helper


def examine(folder: Path) -> list[Finding]:
    """What cannot be tried after a failure is left out."""
    helper, findings = _examine(folder)
    if helper:
        helper.close()
    return findings


def _examine(folder: Path) -> tuple[Helper | None, list[Finding]]:
    if sys.platform != "linux" or os.uname().machine not in linux.MACHINES:
        system = f"this is {os.uname().sysname} on {os.uname().machine}"
        return None, [Finding("system", system, "run kubette in a Linux virtual machine for x86-64 or arm64", True)]
    try:
        maps = container_ids()
    except OSError as error:
        no_ids = Finding(SUBORDINATE_IDS, str(error), "run kubette as another user than root", True)
        return None, [*_switched_off("forbidden"), no_ids]
    try:
        helper = Helper("containers", maps, cgroups.claim())
    except SetupError as error:
        return None, [_refusal(error, maps)]
    try:
        findings = [Finding(USER_NAMESPACES, "allowed"), _ids(maps), _overlay(helper, folder), *_network(helper)]
    except BaseException:
        helper.close()
        raise
    limits = "by cgroup v2" if helper.cgroup else "by polling, since no cgroup v2 is delegated"
    return helper, [*findings, Finding("memory limits", limits)]


def _refusal(error: SetupError, maps: IdMaps) -> Finding:
    if error.errno == errno.ENOSYS:
        return Finding("kernel", str(error), "upgrade to Linux 5.12 or later", True)
    if error.step == "id maps" and maps.ids.several and os.geteuid():
        cure = "let newuidmap gain privileges: it must be setuid root, and kubette must not run under no_new_privs"
        return Finding(SUBORDINATE_IDS, str(error), cure, True)
    cure = f"lift the seccomp, AppArmor or SELinux policy that refuses it: {_IN_DOCKER}"
    return next(_switched_off(str(error)), Finding(USER_NAMESPACES, str(error), cure, True))


def _switched_off(text: str) -> Iterator[Finding]:
    for name, forbidding, allowing in _SWITCHES:
        with contextlib.suppress(OSError):
            if Path("/proc/sys", *name.split(".")).read_text().strip() == forbidding:
                yield Finding(USER_NAMESPACES, text, f"run: sudo sysctl -w {name}={allowing}", True)


def _ids(maps: IdMaps) -> Finding:
    if maps.ids.several:
        return Finding(SUBORDINATE_IDS, f"containers have the ids 0 to {maps.ids.size - 1}")
    text = "containers have only one id, so an image that calls chown or setuid fails"
    if maps.lack == "programs":
        cure = "install newuidmap and newgidmap: sudo apt install uidmap (elsewhere shadow-utils or shadow)"
    elif maps.lack == "range":
        first = max(100_000, *map(_first_free, ("/etc/subuid", "/etc/subgid")))
        ids = f"{first}-{first + 65535}"
        cure = (
            f"install the uidmap package, and run: sudo usermod --add-subuids {ids} --add-subgids {ids} {user_name()}"
        )
    else:
        cure = "run kubette in a user namespace that has more ids, which the uidmap package can make, or in none"
    return Finding(SUBORDINATE_IDS, text, cure)


def _first_free(path: str) -> int:
    ends = [0]
    with contextlib.suppress(OSError):
        for row in (line.split(":") for line in Path(path).read_text(errors="replace").splitlines()):
            with contextlib.suppress(ValueError, IndexError):
                ends.append(int(row[1]) + int(row[2]))
    return max(ends)


def _overlay(helper: Helper, folder: Path) -> Finding:
    try:
        helper.call_blocking("try_overlay", folder=str(folder))
    except OSError as error:
        cure = "set TMPDIR, or --data-dir, to a folder on ext4, XFS or Btrfs: in Docker, on a volume"
        if error.errno == errno.ENODEV:
            cure = "run: sudo modprobe overlay"
        return Finding("overlay", str(error), cure, True)
    finally:
        with contextlib.suppress(OSError):
            helper.call_blocking("remove_tree", folder=str(folder))
    return Finding("overlay", "works")


def _network(helper: Helper) -> Iterator[Finding]:
    try:
        namespace = NetworkNamespace(helper, helper.call_blocking("new_network").fds[0])
    except OSError as error:
        yield Finding("network namespaces", str(error), f"raise user.max_net_namespaces, or {_IN_DOCKER}", True)
        return

    def add_veth(routes: netlink.Netlink) -> None:
        routes.request("make a veth pair", links.add_veth(100, 0, 101, namespace.fd))

    def attempt(subject: str, protocol: int, work: Callable[[netlink.Netlink], None], modules: str) -> Finding:
        try:
            with namespace.socket_blocking(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as made:
                work(netlink.Netlink(made))
        except OSError as error:
            cure = f"run: sudo modprobe -a {modules}; if the kernel was just upgraded, reboot"
            return Finding(subject, error.strerror or str(error), cure, True)
        return Finding(subject, "works")

    with contextlib.closing(namespace):
        yield attempt("veth", netlink.ROUTE, add_veth, "veth")
        modules = "nf_tables nft_chain_nat nft_nat nft_ct nft_numgen nft_reject_ipv4"
        yield attempt("nftables", netlink.NETFILTER, _add_rules, modules)


def _add_rules(netfilter: netlink.Netlink) -> None:
    """One expression of each kernel module that Services and NetworkPolicies need."""
    table = nftables.Table(netfilter)
    balanced = nft.equals(nft.random_below(2), 0) + nft.dnat("127.0.0.1", 1)
    table.add_base_chain("nat", nftables.Hook(nftables.OUTPUT, nftables.DNAT, "nat"), balanced)
    table.add_base_chain("filter", nftables.Hook(nftables.FORWARD, nftables.FILTER), nft.ESTABLISHED + nft.REJECT)
    table.commit()
