"""A cgroup v2 for each container, below one for the helper. `launcher.cgroups` finds the place for them."""

import contextlib
import os

from kubette.node.runtimes.helper import linux, procfs


class Cgroup:
    def __init__(self, path: str) -> None:
        self._path = path
        os.mkdir(path)
        linux.write(f"{path}/memory.oom.group", "1")  # as a kubelet has it: all of the container's processes go
        with contextlib.suppress(FileNotFoundError):  # the kernel has no swap
            linux.write(f"{path}/memory.swap.max", "0")

    def limit_memory(self, limit: int) -> None:
        linux.write(f"{self._path}/memory.max", str(limit or "max"))

    def join(self) -> None:
        linux.write(f"{self._path}/cgroup.procs", "0")

    @property
    def oom_killed(self) -> bool:
        events = dict(map(bytes.split, procfs.read(f"{self._path}/memory.events").splitlines()))
        return int(events.get(b"oom_kill", 0)) > 0

    def remove(self) -> bool:
        """False while it has a process."""
        try:
            os.rmdir(self._path)
        except OSError:
            return False
        return True


class Cgroups:
    def __init__(self, path: str) -> None:
        self._path, self._made = path, 0
        self._ended: list[Cgroup] = []
        os.mkdir(path)
        linux.write(f"{path}/cgroup.subtree_control", "+memory")

    def add(self) -> Cgroup:
        self._made += 1
        return Cgroup(f"{self._path}/{self._made}")

    def release(self, cgroup: Cgroup) -> None:
        """If its last processes are still dying, it goes with the next one."""
        self._ended = [each for each in (*self._ended, cgroup) if not each.remove()]


def remove_all(path: str) -> None:
    for folder, _, _ in os.walk(path, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
