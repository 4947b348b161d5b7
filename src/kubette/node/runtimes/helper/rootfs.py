"""A container's file system: an overlay of its image's layers, or a read-only view of the machine's files.

All of this runs in the container's first process, in its own mount namespace. Whatever comes from outside is cloned
before the change of root and attached after it. So the kernel resolves an image's links, such as /var/run, inside the
image, and no mount point can be made anywhere else.
"""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Collection, Iterable

from kubette.node.runtimes.helper import linux
from kubette.node.runtimes.helper.linux import MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY
from kubette.node.runtimes.helper.server import Refusal, describe, forbid_imports
from kubette.node.runtimes.helper.specs import Command, Root, Volume

MAX_TEMPORARY_ENTRIES = 256  # of the machine's /tmp; each costs every container a mount
_TEMPORARY_ENTRY = re.compile(r"/tmp/[\w.+@-]+")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
}
_READ_ONLY_PATHS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi")
_MASKED_FILES = ("/proc/kcore", "/proc/keys", "/proc/timer_list")
# An entry of the machine's has just gone, is another user's, cannot be bound, or is a dead FUSE or network mount.
_UNREACHABLE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTCONN, errno.ESTALE, errno.EIO)
_INERT = MS_NOSUID | MS_NODEV | MS_NOEXEC
_VIEWED = MS_RDONLY | MS_NOSUID | MS_NODEV


def enter(root: Root, shm: str, command: Command, *, own_network: bool, own_cgroup: bool) -> None:
    working_dir = command["folder"]
    linux.unshare("mnt")
    linux.mount(None, "/", linux.MS_REC | linux.MS_PRIVATE)
    top = f"{root['folder']}/root"
    os.makedirs(top)
    volumes = sorted(root["volumes"], key=lambda volume: volume["target"].count("/"))  # outer ones first
    trees = [(linux.clone_tree(f"/dev/{name}"), f"/dev/{name}") for name in _DEVICES]
    trees.append((linux.clone_tree(shm), "/dev/shm"))
    volume_trees = [(_clone_volume(volume), volume) for volume in volumes]
    # The kernel mounts these two only while a whole one is in view.
    trees.insert(0, (_new_tree("proc", top, _INERT), "/proc"))
    system = _new_tree("sysfs", top, _INERT | MS_RDONLY) if own_network else linux.clone_tree("/sys", _VIEWED)
    if own_cgroup:  # where Java and Go look for their limits
        trees.insert(0, (_new_tree("cgroup2", top, _INERT | MS_RDONLY), "/sys/fs/cgroup"))
    trees.insert(0, (system, "/sys"))
    if root["layers"]:
        mount_overlay(root["folder"], root["layers"])
    else:
        _mount_view(top, volumes, command)
    forbid_imports()
    linux.pivot_root(top)

    _mount_dev(with_queues=own_network)
    if command["terminal"]:
        os.symlink("pts/0", "/dev/console")
    for folder in root["kept_writable"]:
        os.makedirs(os.path.realpath(folder), exist_ok=True)
        if own_network and not root["layers"]:  # for a working copy, which may run as any user
            os.chmod(folder, 0o1777)
        _attach(linux.clone_tree(folder), folder)
    for tree, target in trees:
        _attach(tree, target)
    for tree, volume in volume_trees:
        _attach(tree, volume["target"])
        if volume["read_only"] and not volume["takes_mount_points"]:
            linux.make_read_only(volume["target"])
    if not os.path.isdir(working_dir):
        os.makedirs(os.path.realpath(working_dir))
    for volume in volumes:
        if volume["read_only"] and volume["takes_mount_points"]:
            linux.make_read_only(volume["target"])
    if not root["privileged"]:
        _guard_kernel_files()
    if root["read_only"]:
        linux.make_read_only("/")


def mount_overlay(folder: str, layers: list[str]) -> None:
    """At `root` in the folder. The options must fit a page and hold no comma, so every path in them is short."""
    for name in ("upper", "work"):
        os.mkdir(f"{folder}/{name}")
    os.chdir(os.path.dirname(layers[0]))
    lower = ":".join(os.path.basename(layer) for layer in reversed(layers))
    with linux.closing(os.open(folder, os.O_PATH)) as fd:
        own = f"/proc/self/fd/{fd}"
        options = f"lowerdir={lower},upperdir={own}/upper,workdir={own}/work,userxattr,volatile"
        if len(options) >= 4096:
            raise OSError(f"the image has {len(layers)} layers, which is more than an overlay mount takes")
        linux.mount("overlay", f"{folder}/root", 0, options)


def _new_tree(kind: str, spot: str, flags: int) -> int:
    """It stays mounted in the old root too, out of the way, since to unmount it would take longer."""
    os.mkdir(place := f"{spot}.{kind}")
    linux.mount(kind, place, flags)
    return linux.clone_tree(place)


def _clone_volume(volume: Volume) -> int:
    status = os.stat(volume["source"])
    if volume["identity"] not in ([], [status.st_dev, status.st_ino]) and not os.path.ismount(volume["source"]):
        why = "what was mounted on the machine does not reach containers: run `sudo mount --make-rshared /`"
        raise Refusal("config", f"failed to prepare {volume['label']}: {why}, and start kubette again")
    if not volume["sub_path"]:
        return linux.clone_tree(volume["source"])
    try:
        with linux.closing(_open_sub_path(volume["source"], volume["sub_path"])) as fd:
            return linux.clone_tree(fd)
    except OSError as error:
        why = "it leads outside its volume" if error.errno == errno.EXDEV else describe(error)
        raise Refusal("config", f"failed to prepare subPath for {volume['label']}: {why}") from None


def _open_sub_path(source: str, sub_path: str) -> int:
    """Missing folders are made with the volume's own mode, as a kubelet makes them."""
    with linux.closing(os.open(source, os.O_PATH)) as volume:
        mode, reached = stat.S_IMODE(os.fstat(volume).st_mode), "."
        for name in filter(None, sub_path.split("/")):
            with linux.closing(linux.open_beneath(volume, reached)) as parent, contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=parent)
                with linux.closing(os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)) as made:
                    os.chmod(made, mode)
            reached += f"/{name}"
        return linux.open_beneath(volume, reached)


def _mount_view(top: str, volumes: Iterable[Volume], command: Command) -> None:
    """The root is the container's own folder, with the machine's entries mounted in it read-only.

    A folder of the machine that needs a new mount point is rebuilt in the same way, so that none is ever made in it.
    /tmp is rebuilt too, which gives the container a /tmp that it can write to.
    """
    needed = {os.path.realpath(command["folder"]): True}
    for volume in volumes:
        source = os.path.join(volume["source"], volume["sub_path"])
        needed[os.path.realpath(volume["target"])] = not os.path.isfile(source.rstrip("/"))
    rebuilt, replaced = {"/", "/tmp"}, {"/proc", "/dev", "/sys"}
    for path, is_folder in needed.items():
        if not (os.path.isdir if is_folder else os.path.isfile)(path):
            replaced.add(path)
            while (path := os.path.dirname(path)) != "/":
                rebuilt.add(path)
    linux.attach_tree(linux.clone_tree(top), top)
    texts = [command["folder"], *command["arguments"], *command["environment"].values(), sys.executable, *needed]
    _rebuild("/", top, rebuilt, replaced, {*rebuilt, *_TEMPORARY_ENTRY.findall("\n".join(texts))})
    os.makedirs(f"{top}/tmp", exist_ok=True)
    os.chmod(f"{top}/tmp", 0o1777)


def _rebuild(
    folder: str, top: str, rebuilt: Collection[str], replaced: Collection[str], named: Collection[str]
) -> None:
    for entry in _entries(folder, named):
        if entry.path in replaced:
            continue
        try:
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), top + entry.path)
            elif entry.path in rebuilt:
                os.mkdir(top + entry.path)
                _rebuild(entry.path, top, rebuilt, replaced, named)
            else:
                _attach(linux.clone_tree(entry.path, _VIEWED), top + entry.path)
        except OSError as error:
            if error.errno not in _UNREACHABLE:
                raise


def _entries(folder: str, named: Collection[str]) -> list[os.DirEntry[str]]:
    """Of a crowded /tmp, only those that the container names and the newest."""

    def priority(entry: os.DirEntry[str]) -> float:
        try:
            return float("inf") if entry.path in named else entry.stat(follow_symlinks=False).st_mtime
        except OSError:
            return 0

    with os.scandir(folder) as found:
        entries = list(found)
    if folder == "/tmp" and len(entries) > MAX_TEMPORARY_ENTRIES:
        return sorted(entries, key=priority)[-MAX_TEMPORARY_ENTRIES:]
    return entries


def _mount_dev(*, with_queues: bool) -> None:
    os.makedirs("/dev", exist_ok=True)
    linux.mount("tmpfs", "/dev", MS_NOSUID, "mode=755,size=64m")
    os.mkdir("/dev/pts")
    linux.mount("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")
    if with_queues:
        os.mkdir("/dev/mqueue")
        with contextlib.suppress(OSError):  # not every kernel has them
            linux.mount("mqueue", "/dev/mqueue", _INERT)


def _attach(tree: int, target: str) -> None:
    target = os.path.realpath(target)
    if target == "/":
        raise OSError("a volume cannot be mounted at /")
    is_folder = stat.S_ISDIR(os.fstat(tree).st_mode)
    if not os.path.exists(target):
        os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
        if not is_folder:
            os.close(os.open(target, os.O_CREAT, 0o644))
    elif os.path.isdir(target) != is_folder:
        kinds = "a folder over the file" if is_folder else "a file over the folder"
        raise Refusal("start", f'cannot mount {kinds} "{target}": not a directory')
    linux.attach_tree(tree, target)


def _guard_kernel_files() -> None:
    for path in filter(os.path.exists, _READ_ONLY_PATHS):
        linux.attach_tree(linux.clone_tree(path, MS_RDONLY), path)
    for path in filter(os.path.exists, _MASKED_FILES):
        linux.attach_tree(linux.clone_tree("/dev/null"), path)
    if os.path.isdir("/sys/firmware"):
        linux.mount("tmpfs", "/sys/firmware", MS_RDONLY)
