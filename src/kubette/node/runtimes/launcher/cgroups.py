"""Finds a cgroup v2 that kubette may divide, so that the kernel can hold containers to their memory limits.

kubette uses only the cgroup that it was started in, and only if that is its own: either it is marked as delegated, as
by `systemd-run --scope -p Delegate=yes`, or no other program is in it. A cgroup with children that have limits may hold
no process itself, so those in it move to a child.
"""

from __future__ import annotations

import contextlib
import os
import secrets
from pathlib import Path

from kubette.node.runtimes.helper import procfs

MOUNT = Path("/sys/fs/cgroup")
LEAF = "kubette-agent"


def delegated() -> Path | None:
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = MOUNT / next(line.removeprefix("0::/") for line in lines if line.startswith("0::/"))
        if own.name == LEAF:  # an earlier cluster has moved this process, or its parent
            own = own.parent
        usable = "memory" in (own / "cgroup.controllers").read_text().split()
        writable = all(os.access(own / name, os.W_OK) for name in ("", "cgroup.procs", "cgroup.subtree_control"))
        if usable and writable and (_is_marked(own) or _members(own) <= set(procfs.trees([os.getpid()]))):
            return own
    return None


def _is_marked(cgroup: Path) -> bool:
    return not {"user.delegate", "trusted.delegate"}.isdisjoint(os.listxattr(cgroup))


def _members(cgroup: Path) -> set[int]:
    return set(map(int, (cgroup / "cgroup.procs").read_text().split()))


def claim() -> str:
    """The path at which one helper may make a cgroup that has the memory controller. Empty if there is none."""
    if (own := delegated()) is None:
        return ""
    try:
        (own / LEAF).mkdir(exist_ok=True)
        for pid in _members(own):
            with contextlib.suppress(ProcessLookupError):
                (own / LEAF / "cgroup.procs").write_text(str(pid))
        (own / "cgroup.subtree_control").write_text("+memory")
    except OSError:  # polling will do
        return ""
    return str(own / f"kubette-{secrets.token_hex(4)}")
