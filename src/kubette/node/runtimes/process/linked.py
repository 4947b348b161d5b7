"""Process pods on a machine that allows no namespaces.

Nothing can be mounted, so each mount path is a link under a folder of the container's own, which is also where the
command starts. Its supervisor keeps it from writing anywhere else, and from signalling other processes.
"""

from __future__ import annotations

import os
import posixpath
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from kubette.api.errors import quote
from kubette.node.kubelet.folders import entry, inside
from kubette.node.runtimes import cri
from kubette.node.runtimes.launcher.container import HOME, LaunchedContainer
from kubette.node.runtimes.launcher.supervised import SupervisedContainer
from kubette.node.runtimes.process.sandbox import ROOT_VARIABLE, ProcessSandbox


class LinkedSandbox(ProcessSandbox):
    def _prefix(self, container: str) -> str:
        return str(entry(self._config.folder / "containers", container))

    def variables(self, container: str, image: cri.Image) -> Mapping[str, str]:
        return {**super().variables(container, image), "TMPDIR": f"{self._prefix(container)}/tmp"}

    async def _launch(self, config: cri.ContainerConfig) -> LaunchedContainer:
        root, helper = Path(self._prefix(config.name)), self._machine.helper
        await helper.remove_tree(root)
        mounts = [_resolved(mount, config.name) for mount in config.mounts]
        links = _Links(root, mounts)
        if len(mounts) > 1:  # one is the termination log
            message = f"this machine allows no namespaces, so volumes are not at their mount paths but under {root}"
            self._config.record("Warning", "VolumesNotMounted", f"{message} (${ROOT_VARIABLE})", config.name)
        if not self._machine.confines:
            message = "this machine cannot keep the container from your files and processes: see `kubette doctor`"
            self._config.record("Warning", "NotConfined", message, config.name)
        working_dir = links.on_host(config.working_dir) if config.working_dir else str(root)
        os.makedirs(working_dir, exist_ok=True)

        def locate(command: Sequence[str]) -> Sequence[str]:
            return links.located(command, config.env.get("PATH", ""), config.working_dir or str(root))

        container = SupervisedContainer(helper, config, root, working_dir, locate)
        own = [root, *(mount.source for mount in mounts if not mount.read_only)]
        await container.supervise([*own, *self._writable(mounts, config.name)], intercepts=self._machine.confines)
        return container

    def _writable(self, mounts: Sequence[cri.Mount], container: str) -> list[Path]:
        """None that overlaps a mount path, where the pod would take the user's files for its volume."""
        folders, targets = [], [Path(os.path.realpath(mount.target)) for mount in mounts]
        for folder in self._machine.writable:
            if target := next((each for each in targets if _overlap(each, folder)), None):
                message = f"{folder} is not writable, since the volume at {target} could be mistaken for it"
                self._config.record("Warning", "FolderNotWritable", message, container)
            else:
                folders.append(folder)
        return folders


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


class _Links:
    def __init__(self, root: Path, mounts: Sequence[cri.Mount]) -> None:
        """Makes them. Raises OSError if a mount cannot be arranged."""
        self._root = root
        self._mounts = sorted(mounts, key=lambda mount: mount.target.count("/"))  # outer ones first
        for name in (HOME, "/tmp"):
            os.makedirs(f"{root}{name}")
        for index, mount in enumerate(self._mounts):
            if mount.target == "/":
                raise OSError("a volume cannot be mounted at /")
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
                raise OSError(f"without namespaces, a volume cannot cover {mount.target}, which holds another's data")
            link.symlink_to(mount.source)

    def on_host(self, path: str) -> str:
        """Where a path that the container names really is."""
        if PurePosixPath(path).is_relative_to(self._root):
            return path
        for mount in reversed(self._mounts):
            if PurePosixPath(path).is_relative_to(mount.target):
                return str(mount.source / PurePosixPath(path).relative_to(mount.target))
        return path if os.path.lexists(path) else f"{self._root}{path}"

    def located(self, command: Sequence[str], search_path: str, folder: str) -> Sequence[str]:
        """The same, but a program that is in a volume gets its real path."""
        name = command[0] if command else ""
        for each in [""] if "/" in name else search_path.split(":"):
            path = posixpath.normpath(posixpath.join(folder, each, name))
            if "\0" not in path and shutil.which(found := self.on_host(path)):
                return command if found == path else [found, *command[1:]]
        return command


def _resolved(mount: cri.Mount, container: str) -> cri.Mount:
    if not mount.sub_path:
        return mount
    try:
        if not (source := inside(mount.source, mount.sub_path)).exists():
            source.mkdir(parents=True)
    except OSError as error:
        why = f"failed to prepare subPath for volumeMount {quote(mount.name)} of container {quote(container)}: {error}"
        raise cri.ContainerWaiting("CreateContainerConfigError", why) from None
    return mount._replace(source=source, sub_path="")
