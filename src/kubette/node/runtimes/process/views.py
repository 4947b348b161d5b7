"""How a container sees files: this machine's, with its volumes either mounted over them or linked under one folder."""

from __future__ import annotations

import functools
import os
import posixpath
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from kubette.node.kubelet.folders import inside
from kubette.node.runtimes.cri import Mount
from kubette.node.runtimes.process.child import Launch

_NAMESPACES = ("--die-with-parent", "--new-session", "--unshare-pid")
_OWN_FILE_SYSTEMS = {"/proc": "--proc", "/dev": "--dev"}


class View(ABC):
    """Its constructor raises OSError if a mount cannot be arranged."""

    default_folder: str

    def __init__(self, root: Path, mounts: Sequence[Mount]) -> None:
        self._root = root
        self._mounts = sorted(mounts, key=lambda mount: mount.target.count("/"))  # outer ones first
        if any(mount.target == "/" for mount in mounts):
            raise OSError("a volume cannot be mounted at /")
        root.mkdir(parents=True, exist_ok=True)

    def on_host(self, path: str) -> str:
        """Where a path that the container names really is."""
        for mount in reversed(self._mounts):
            if PurePosixPath(path).is_relative_to(mount.target):
                return str(mount.source / PurePosixPath(path).relative_to(mount.target))
        return path if os.path.lexists(path) else f"{self._root}{path}"

    def find_program(self, name: str, search_path: str, folder: str) -> str | None:
        """Its path in the container."""
        folders = [""] if "/" in name else search_path.split(":")
        candidates = (posixpath.normpath(posixpath.join(folder, each, name)) for each in folders)
        return next((path for path in candidates if "\0" not in path and shutil.which(self.on_host(path))), None)

    def make_folder(self, path: str) -> None:
        """A working directory is made if it is missing, though never among this machine's own."""
        if not os.path.isdir(self.on_host(path)):
            os.makedirs(self.on_host(path))

    @abstractmethod
    def launch(
        self, program: str, command: Sequence[str], variables: Mapping[str, str], folder: str, tty: bool
    ) -> Launch:
        """`program` is what `find_program` made of the command's first word."""


class LinkedView(View):
    """Each mount path is a link under the container's own folder, which is also where the command starts."""

    def __init__(self, root: Path, mounts: Sequence[Mount]) -> None:
        super().__init__(root, mounts)
        self.default_folder = str(root)
        for index, mount in enumerate(self._mounts):
            outer = (each for each in reversed(self._mounts[:index]) if mount.target.startswith(f"{each.target}/"))
            base, prefix = next(((each.source, each.target) for each in outer), (root, ""))
            parent, name = posixpath.split(mount.target.removeprefix(prefix))
            link = inside(base, parent.lstrip("/")) / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if link.is_symlink() or (link.is_file() and not link.stat().st_size):
                link.unlink()
            elif link.is_dir() and not os.listdir(link):
                link.rmdir()
            elif link.exists():
                raise OSError(f"without bubblewrap, a volume cannot cover {mount.target}, which holds another's data")
            link.symlink_to(mount.source)

    def on_host(self, path: str) -> str:
        return path if PurePosixPath(path).is_relative_to(self._root) else super().on_host(path)

    def launch(
        self, program: str, command: Sequence[str], variables: Mapping[str, str], folder: str, tty: bool
    ) -> Launch:
        found = self.on_host(program)
        return Launch(command if found == program else [found, *command[1:]], variables, self.on_host(folder))


class MountedView(View):
    """bubblewrap mounts the volumes, in a root that is the container's own folder with this machine's entries in it.

    A folder of this machine that needs a new mount point is rebuilt in the same way, so that none is ever made in it.
    """

    default_folder = "/"

    def __init__(self, root: Path, mounts: Sequence[Mount], program: str) -> None:
        self._program = program
        super().__init__(root, [mount._replace(target=self._resolved(mount.target)) for mount in mounts])
        self._rebuilt = {"/"}
        for mount in self._mounts:
            if not (os.path.isdir if mount.source.is_dir() else os.path.isfile)(mount.target):
                self._rebuild_above(mount.target)

    def _resolved(self, path: str) -> str:
        """With this machine's links followed, as /var/run is one."""
        return path if path.startswith("/dev/") or "\0" in path else os.path.realpath(path)

    def _rebuild_above(self, path: str) -> None:
        self._rebuilt.update(map(str, PurePosixPath(path).parents))

    def on_host(self, path: str) -> str:
        mounted = super().on_host(resolved := self._resolved(path))
        return path if mounted == resolved else mounted

    def make_folder(self, path: str) -> None:
        super().make_folder(path)
        if not os.path.isdir(path):
            self._rebuild_above(self._resolved(path))

    def launch(
        self, program: str, command: Sequence[str], variables: Mapping[str, str], folder: str, tty: bool
    ) -> Launch:
        arguments = [self._program, *_NAMESPACES, "--bind", str(self._root), "/", *self._entries("/")]
        for path, option in _OWN_FILE_SYSTEMS.items():
            arguments += option, path
        for mount in self._mounts:
            arguments += "--bind", str(mount.source), mount.target
        for mount in self._mounts:  # only now, since an inner mount point has to be made in the outer volume
            arguments += ("--remount-ro", mount.target) if mount.read_only else ()
        # The terminal must be taken on the inside, or Ctrl-C would end bubblewrap instead of reaching the command.
        taker = [setsid, "-c", "--"] if tty and (setsid := shutil.which("setsid")) else []
        arguments += "--chdir", folder, "--", *taker, *command
        return Launch(arguments, variables, wrappers=2, takes_terminal=True)

    def _entries(self, folder: str) -> Iterator[str]:
        try:
            found = sorted(os.scandir(folder), key=lambda each: each.name)
        except OSError:
            return
        taken = {*_OWN_FILE_SYSTEMS, *(mount.target for mount in self._mounts)}
        for each in found:
            copy = Path(f"{self._root}{each.path}")
            if each.path in taken:
                continue
            if each.is_symlink():
                if not os.path.lexists(copy):
                    copy.symlink_to(os.readlink(each.path))
            elif each.path in self._rebuilt:
                copy.mkdir(exist_ok=True)
                yield from self._entries(each.path)
            else:
                yield from ("--dev-bind-try", each.path, each.path)


@functools.cache
def working_bubblewrap() -> str | None:
    """The program, if it is installed and this machine lets it make namespaces."""
    if (program := shutil.which("bwrap")) is None:
        return None
    trial = [program, *_NAMESPACES, "--dev-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", program, "--version"]
    try:
        subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return program
