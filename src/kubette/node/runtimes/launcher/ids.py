"""Which of the machine's user and group ids stand behind those of containers."""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
from pathlib import Path
from typing import Literal, NamedTuple

from kubette.node.runtimes.helper.specs import Ids

SIZE = 1 << 16
ROOTS_RANGE = 0x6FFE0000  # at the top of what systemd leaves to containers, far above what useradd gives out
Range = tuple[int, int, int]  # the first id inside, the first outside, and how many


class IdMaps(NamedTuple):
    users: list[Range]
    groups: list[Range]
    ids: Ids
    # Why containers have only one id: the user has no range, newuidmap is missing, or this namespace lacks the range.
    lack: Literal["", "range", "programs", "namespace"] = ""

    def write(self, pid: int) -> None:
        """For a process that has just made a user namespace. Raises OSError."""
        for kind, ranges in (("uid", self.users), ("gid", self.groups)):
            if self.ids.several and os.geteuid():
                _run_mapper(f"new{kind}map", pid, ranges)
                continue
            if kind == "gid" and not self.ids.several:
                Path(f"/proc/{pid}/setgroups").write_text("deny")
            Path(f"/proc/{pid}/{kind}_map").write_text("".join("{} {} {}\n".format(*each) for each in ranges))


def _run_mapper(program: str, pid: int, ranges: list[Range]) -> None:
    numbers = [str(number) for each in ranges for number in each]
    done = subprocess.run([program, str(pid), *numbers], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr.strip() or f"{program} exited with {done.returncode}")


def own_ids() -> IdMaps:
    """kubette's user stays who it is, as in the process runtime."""
    uid, gid = os.geteuid(), os.getegid()
    return IdMaps([(uid, uid, 1)], [(gid, gid, 1)], Ids(1, 0, "own"))


def container_ids() -> IdMaps:
    """Raises OSError if a container's root would have to be the machine's."""
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0 and _exist(ROOTS_RANGE, ROOTS_RANGE, SIZE):
        # The machine's own ids follow those of containers. The helper needs them to reach kubette's files.
        ranges = [(0, ROOTS_RANGE, SIZE), (SIZE, 0, ROOTS_RANGE)]
        return IdMaps(ranges, ranges, Ids(SIZE, SIZE, f"{ROOTS_RANGE}"))
    if os.stat("/proc/sys/kernel").st_uid == uid == 0:
        raise OSError("kubette runs as the machine's root, in a user namespace that has no other ids for containers")
    one = IdMaps([(0, uid, 1)], [(0, gid, 1)], Ids(1, 0, f"{uid}-{gid}"))
    users: tuple[int, int] | None
    groups: tuple[int, int] | None
    if uid == 0:  # of a user namespace, as in a rootless container
        users = groups = 1, SIZE - 1
    else:
        users, groups = _subordinate("/etc/subuid"), _subordinate("/etc/subgid")
    if not users or not groups:
        return one._replace(lack="range")
    more = min(users[1], groups[1], SIZE - 1)
    if not _exist(users[0], groups[0], more):
        return one._replace(lack="namespace")
    if uid and not (shutil.which("newuidmap") and shutil.which("newgidmap")):
        return one._replace(lack="programs")
    ids = Ids(1 + more, 0, f"{uid}-{gid}-{users[0]}-{groups[0]}-{more}")
    return IdMaps([(0, uid, 1), (1, users[0], more)], [(0, gid, 1), (1, groups[0], more)], ids)


def _exist(first_user: int, first_group: int, count: int) -> bool:
    """Whether kubette's own user namespace has these ids."""

    def covers(name: str, first: int) -> bool:
        ranges = (map(int, line.split()) for line in Path("/proc/self", name).read_text().splitlines())
        return any(start <= first and first + count <= start + size for start, _, size in ranges)

    return covers("uid_map", first_user) and covers("gid_map", first_group)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _subordinate(path: str) -> tuple[int, int] | None:
    """The first id and the size of the user's largest range."""
    try:
        rows = [line.strip().split(":") for line in Path(path).read_text(errors="replace").splitlines()]
    except OSError:
        return None
    names = user_name(), str(os.geteuid())
    own = [row[1:] for row in rows if len(row) == 3 and row[0] in names and all(map(str.isdecimal, row[1:]))]
    return max(((int(first), int(size)) for first, size in own if int(size)), key=lambda each: each[1], default=None)
