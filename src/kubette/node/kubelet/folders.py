"""Where the process runtime keeps things, and the rule that no path from a pod's spec leaves its folder."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

from kubette.api.errors import quote
from kubette.api.objects import name_of, namespace_of, uid_of
from kubette.api.pods import node_name_of
from kubette.api.types import Pod

MAX_NAME_LENGTH = 255


class Folders:
    def __init__(self, root: Path) -> None:
        self.root = root

    def pod(self, uid: str) -> Path:
        return entry(self.root / "pods", uid)

    def node(self, name: str) -> Path:
        """What stands for the node's own file system, for hostPath volumes."""
        return entry(self.root / "nodes", name)

    def claim(self, volume_name: str) -> Path:
        return entry(self.root / "volumes", volume_name)

    def logs(self, pod: Pod) -> Path:
        """Named as by a kubelet, which is how collectors tell whose logs they are."""
        name = name_of(pod)[: MAX_NAME_LENGTH - len(namespace_of(pod)) - len(uid_of(pod)) - 2]
        return entry(self.node(node_name_of(pod)) / "var/log/pods", f"{namespace_of(pod)}_{name}_{uid_of(pod)}")

    def log_file(self, pod: Pod, container: str, attempt: int) -> Path:
        return entry(self.logs(pod), container) / f"{attempt}.log"

    def by_pod_uid(self) -> list[tuple[str, Path]]:
        found = (*self.root.glob("pods/*"), *self.root.glob("nodes/*/var/log/pods/*_*_*"))
        return [(path.name.rpartition("_")[2], path) for path in found]


def entry(folder: Path, name: str) -> Path:
    """The entry of this name, whatever the name holds: an imported object has passed no validation."""
    return folder / (name.replace("/", "%2F") if name.strip(".") else f"%{name}")


def absolute(path: str) -> str:
    """As seen from a container's root, where ".." leads nowhere further."""
    return "/" + posixpath.normpath(f"/{path}").lstrip("/")


def inside(folder: Path, relative: str) -> Path:
    """Raises OSError if the path, with its links followed, is not in the folder."""
    path = folder / relative
    if "\0" in relative or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise OSError(f"the path {quote(relative)} leads outside its folder")
    return path
