"""Work on files that belong to containers' users, which kubette's own user may not touch. Long work runs in a child."""

import contextlib
import os
import stat
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from kubette.node.runtimes.helper import linux
from kubette.node.runtimes.helper.server import Request, Verb, forbid_imports
from kubette.node.runtimes.helper.specs import Ids

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def act_as_root(ids: Ids) -> None:
    """What is made from now on belongs to the containers' root. The helper's capabilities stay."""
    if ids.owner:
        os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        linux.prctl(linux.PR_SET_DUMPABLE, 1)  # or /proc/self would belong to the machine's root


class Files:
    def __init__(self, ids: Ids) -> None:
        self._ids = ids
        self._mounts: set[str] = set()
        self.verbs: dict[str, Verb] = {
            "mount_tmpfs": self._mount_tmpfs,
            "set_ownership": self._set_ownership,
            "remove_tree": self._remove_tree,
            "disk_usage": self._disk_usage,
            "run_chrooted": self._run_chrooted,
        }

    def ensure_tmpfs(self, folder: str, size: int) -> None:
        if folder not in self._mounts:
            os.makedirs(folder, exist_ok=True)
            owner = ",uid=0,gid=0" if self._ids.owner else ""
            linux.mount("tmpfs", folder, linux.MS_NOSUID | linux.MS_NODEV, f"mode=1777,size={size}{owner}")
            self._mounts.add(folder)

    def _mount_tmpfs(self, request: Request, folder: str, size: int) -> None:
        self.ensure_tmpfs(folder, size)
        request.answer()

    def _remove_tree(self, request: Request, folder: str) -> None:
        mounts = [each for each in self._mounts if f"{each}/".startswith(f"{folder}/")]
        self._mounts.difference_update(mounts)

        def work() -> None:
            for each in mounts:
                with contextlib.suppress(OSError):  # it went with its folder
                    linux.unmount(each)
            remove_tree(folder)
            request.answer()

        request.fork(work)

    def _disk_usage(self, request: Request, folders: list[str]) -> None:
        request.fork(lambda: request.answer([_bytes_under(each) for each in folders]))

    def _set_ownership(self, request: Request, path: str, group: int | None, read_only: bool) -> None:
        def work() -> None:
            for parent, name, status in _walk(path):
                with contextlib.suppress(FileNotFoundError):
                    self._give(parent, name, status, group, read_only)
            request.answer()

        if group is None:  # a few files that kubette has just made, for which a fork would cost more than the work
            work()
        else:
            request.fork(work)

    def _give(self, parent: int, name: str, status: os.stat_result, group: int | None, read_only: bool) -> None:
        """Through a descriptor, since a running container could swap the entry for a link."""
        ours = status.st_uid == self._ids.owner
        if group is not None and self._ids.several:
            if (wanted := self._ids.stand_in(group)) >= self._ids.size:
                raise OSError(f"the group {group} is out of range: containers have ids up to {self._ids.size - 1}")
        else:
            wanted = 0 if ours and self._ids.owner else -1
        with linux.closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)) as fd:
            mode = os.fstat(fd).st_mode
            if stat.S_ISLNK(mode):
                os.chown(name, 0 if ours else -1, wanted, dir_fd=parent, follow_symlinks=False)
                return
            os.chown(f"/proc/self/fd/{fd}", 0 if ours else -1, wanted)
            if group is not None:
                mode |= (0o440 if read_only else 0o660) | (stat.S_ISGID | 0o110 if stat.S_ISDIR(mode) else 0)
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode))

    def _run_chrooted(self, request: Request, folder: str, file: str, function: str, arguments: dict[str, Any]) -> None:
        """Calls a function of a Python file as the containers' root, with the request's descriptors first."""

        def work() -> None:
            module = ModuleType("chrooted")
            SourceFileLoader(module.__name__, file).exec_module(module)
            forbid_imports()
            act_as_root(self._ids)
            os.chown(folder, 0, 0)
            os.chroot(folder)
            os.chdir("/")
            request.answer(getattr(module, function)(request.fds, **arguments))

        request.fork(work)


def _walk(path: str, *, open_up: bool = False) -> Iterator[tuple[int, str, os.stat_result]]:
    """Each entry at or under the path, with its parent's descriptor, and a folder after its content.

    It follows no link, enters no other file system, and holds one descriptor however deep a container has gone.
    """
    device = os.lstat(path).st_dev
    here = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    above: list[tuple[str, os.stat_result, os.stat_result, list[str]]] = []
    names = [os.path.basename(path)]

    def move(name: str) -> None:
        nonlocal here
        left, here = here, os.open(name, _FOLDER, dir_fd=here)
        os.close(left)

    try:
        while names or above:
            if not names:
                name, status, parent, names = above.pop()
                move("..")
                if not os.path.samestat(os.fstat(here), parent):
                    raise OSError(f"a folder in {path} was moved meanwhile")
                yield here, name, status
                continue
            try:
                status = os.lstat(name := names.pop(), dir_fd=here)
            except FileNotFoundError:
                continue
            if not stat.S_ISDIR(status.st_mode):
                yield here, name, status
            elif status.st_dev == device:
                if open_up and status.st_mode & 0o700 != 0o700:
                    os.chmod(name, 0o700, dir_fd=here)
                above.append((name, status, os.fstat(here), names))
                move(name)
                names = os.listdir(here)
    finally:
        os.close(here)


def _bytes_under(folder: str) -> int:
    """A file with several links counts once. If a running container disturbs the walk, what was found until then."""
    blocks = {}
    with contextlib.suppress(OSError):
        for _, _, status in _walk(folder):
            blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def remove_tree(folder: str) -> None:
    """Never through a mount, since what a volume plugin mounted is not kubette's to delete."""
    if not os.path.lexists(folder):
        return
    if mounted := _mount_under(folder):
        raise OSError(f"{folder} was kept, because something is mounted at {mounted}")
    while os.path.lexists(folder):
        # A container's folder and its pod's may be removed at once. Then a folder can go from under the walk.
        with contextlib.suppress(FileNotFoundError):
            _remove_entries(folder)


def _remove_entries(folder: str) -> None:
    for parent, name, status in _walk(folder, open_up=True):
        with contextlib.suppress(FileNotFoundError):
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)


def _mount_under(folder: str) -> str | None:
    escaped = os.path.realpath(folder)
    for character in "\\ \t\n":
        escaped = escaped.replace(character, f"\\{ord(character):03o}")
    with contextlib.suppress(FileNotFoundError), open("/proc/self/mounts", errors="surrogateescape") as mounts:
        for line in mounts:
            if f"{(target := line.split(' ')[1])}/".startswith(f"{escaped}/"):
                return target
    return None
