"""Writes one layer of an image into a folder that overlayfs can stack on the layers below it.

The container runtime's helper loads this file by its path, so it imports only the standard library. It runs as the
container's root, which lets it give files their owners.

A layer's paths mean what they would in the stacked image: a parent folder may exist only in a lower layer, or be a
symbolic link there. So the kernel is never asked to follow a link. Each path is resolved here, one name at a time,
with the image's root as "/". The helper's chroot is a second guard. tarfile's own extraction does not fit, since its
filters refuse absolute links and drop setuid bits, and images need both.
"""

import contextlib
import errno
import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple, cast

MAX_DEPTH = 256
MAX_LINKS = 40
MAX_ID, NOBODY = 65535, 65534
_CHUNK_BYTES = 1 << 20  # also the limit of a long name or an extended header
_WHITEOUT, _OPAQUE_MARKER = b".wh.", b".wh..wh..opq"
_OPAQUE = "user.overlay.opaque"
_XATTR = "SCHILY.xattr."
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_CLOEXEC


class BadTar(Exception):
    pass


def main(
    fds: Sequence[int], lowers: Sequence[str], several_ids: bool, max_bytes: int, max_entries: int, folder: str = "/"
) -> None:
    """`fds` are the plain tar and the folder that has the `lowers`, which are named top first."""
    tar_fd, layers_fd = fds
    writer = _Writer(os.fsencode(folder), layers_fd, lowers, several_ids, max_entries)
    with open(tar_fd, "rb", _CHUNK_BYTES, closefd=False) as tar:
        for member, content in entries(tar.read, max_bytes, max_entries):
            try:
                writer.add(member, content)
            except (BadTar, OSError, ValueError) as error:
                raise BadTar(f"{member.name[:200]!r}: {getattr(error, 'strerror', None) or error}") from None
    writer.finish()


def entries(
    read: Callable[[int], bytes], max_bytes: int, max_entries: int
) -> Iterator[tuple[tarfile.TarInfo, Callable[[int], bytes]]]:
    """Each member of a tar stream with a function that reads its content, in constant memory."""
    stream, count, size = _Forward(read), 0, 0
    content: IO[bytes] | None

    def read_content(limit: int) -> bytes:
        nonlocal content
        try:
            content = content or tar.extractfile(cast("tarfile.TarInfo", member))
            return content.read(limit) if content else b""
        except tarfile.TarError as error:
            raise BadTar(f"invalid tar: {error}") from None

    try:
        with tarfile.TarFile(fileobj=cast("IO[bytes]", stream), encoding="utf-8") as tar:
            while member := tar.next():
                cast("Any", tar).members.clear()
                count, size = count + 1, size + member.size  # a sparse file counts in full
                if member.size < 0:
                    raise BadTar("invalid tar: a size is negative")
                if count > max_entries:
                    raise BadTar(f"more entries than the limit of {max_entries:,}")
                if size > max_bytes:
                    raise BadTar(f"larger than the limit of {max_bytes >> 30} GiB")
                content = None
                yield member, read_content
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        if stream.tell():  # no bytes at all are an empty layer
            raise BadTar(f"invalid tar: {error}") from None
    if any(stream.last):  # tarfile takes a damaged header for the end
        raise BadTar("invalid tar: a header is damaged")


class _Forward:
    """All that tarfile needs of a file, over a stream that cannot seek."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._position, self.last = read, 0, b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK_BYTES:
            raise BadTar(f"invalid tar: a header is larger than the limit of {_CHUNK_BYTES >> 20} MiB")
        self.last = self._read(size)
        self._position += len(self.last)
        return self.last

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise BadTar("invalid tar: its entries overlap")
        while self._position < position and self.read(min(position - self._position, _CHUNK_BYTES)):
            pass

    def seekable(self) -> bool:
        return True


class _Attributes(NamedTuple):
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    mtime: float = 0
    xattrs: tuple[tuple[str, bytes], ...] = ()


class _Folder:
    """A folder of the new layer. Its own path is absolute, and those of lower layers are relative to their parent."""

    def __init__(self, path: bytes, depth: int, lowers: Sequence[bytes], attributes: _Attributes) -> None:
        self.path, self.depth, self.attributes = path, depth, attributes
        self.lowers = lowers  # the same folder in the lower layers that show through, top first
        self.children: dict[bytes, _Folder] = {}
        self.hidden: set[bytes] = set()  # names whose lower content does not show
        self.is_opaque = False


class _Writer:
    def __init__(self, root: bytes, layers_fd: int, lowers: Sequence[str], several_ids: bool, max_folders: int) -> None:
        self._fd, self._several_ids = layers_fd, several_ids
        self._folders_left = max_folders  # one entry can imply many
        self._root = _Folder(root, 0, [name.encode() for name in lowers], _Attributes())

    def add(self, member: tarfile.TarInfo, read: Callable[[int], bytes]) -> None:
        names = _names(member.name)
        if not names or member.ischr() or member.isblk():  # a user namespace cannot make devices
            return
        if any(name.startswith(_WHITEOUT) for name in names[:-1]):  # aufs left its own bookkeeping in old images
            return
        parent, name = self._resolve(names[:-1]), names[-1]
        if name == _OPAQUE_MARKER:
            self._hide_all(parent)
        elif name.startswith(_WHITEOUT):
            self._hide(parent, name.removeprefix(_WHITEOUT))
        elif member.isdir():
            if name not in parent.children:
                self._clear(parent, name)
                self._make_folder(parent, name)
            parent.children[name].attributes = self._attributes_of(member)
        elif member.islnk():
            target = self._link_target(_names(member.linkname))
            if target != (path := parent.path + b"/" + name):
                self._clear(parent, name)
                os.link(target, path, src_dir_fd=self._fd, dst_dir_fd=self._fd, follow_symlinks=False)
        else:
            self._clear(parent, name)
            path, attributes = parent.path + b"/" + name, self._attributes_of(member)
            if member.issym():
                self._write_symlink(path, _encoded(member.linkname), attributes)
            elif member.isfifo():
                self._write_fifo(path, attributes)
            else:
                self._write_file(path, read, attributes)

    def finish(self, folder: _Folder | None = None) -> None:
        """Whiteouts come last, since they hide only lower layers. So do folders' modes, which may forbid writing."""
        folder = folder or self._root
        for name in folder.hidden:
            if child := folder.children.get(name):
                child.is_opaque = True
            # With nothing below it, a whiteout could show in listings as a file that cannot be opened.
            elif self._below(folder.lowers, name) and not self._status(path := folder.path + b"/" + name):
                os.mknod(path, stat.S_IFCHR, 0, dir_fd=self._fd)
        for child in folder.children.values():
            self.finish(child)
        with self._opened(folder.path) as fd:
            if folder.is_opaque:
                os.setxattr(fd, _OPAQUE, b"y")
            _apply(fd, folder.attributes)

    def _resolve(self, names: Sequence[bytes]) -> _Folder:
        """The folder of the new layer that a path leads to. It is made if need be."""
        trail, pending, links = [self._root], list(reversed(names)), 0
        while pending:
            name, folder = pending.pop(), trail[-1]
            if name == b"..":
                trail = trail[:-1] or trail
            elif name in folder.children:
                trail.append(folder.children[name])
            elif name not in (b"", b"."):
                found = self._find(folder, name)
                if not found or stat.S_ISDIR(found[1].st_mode):
                    trail.append(self._make_folder(folder, name))
                elif not stat.S_ISLNK(found[1].st_mode):
                    raise BadTar("one of its parents is not a folder")
                elif (links := links + 1) > MAX_LINKS:
                    raise BadTar("too many levels of symbolic links")
                else:
                    target = os.readlink(found[0], dir_fd=self._fd)
                    trail = [self._root] if target.startswith(b"/") else trail
                    pending += reversed(target.split(b"/"))
        return trail[-1]

    def _find(self, folder: _Folder, name: bytes) -> tuple[bytes, os.stat_result] | None:
        """Where the stacked image has this name now."""
        if status := self._status(path := folder.path + b"/" + name):
            return path, status
        return None if name in folder.hidden else self._below(folder.lowers, name)

    def _below(self, lowers: Sequence[bytes], name: bytes) -> tuple[bytes, os.stat_result] | None:
        for lower in lowers:
            if status := self._status(path := lower + b"/" + name):
                return None if stat.S_ISCHR(status.st_mode) else (path, status)
        return None

    def _make_folder(self, parent: _Folder, name: bytes) -> _Folder:
        """It keeps the owner and mode that it has below, unless the layer lists it."""
        self._folders_left -= 1
        if self._folders_left < 0:
            raise BadTar("more folders than the limit of entries")
        if parent.depth >= MAX_DEPTH:
            raise BadTar(f"nested deeper than the limit of {MAX_DEPTH} folders")
        lowers: list[bytes] = []
        attributes = _Attributes()
        for lower in () if name in parent.hidden else parent.lowers:
            if not (status := self._status(path := lower + b"/" + name)):
                continue
            if not stat.S_ISDIR(status.st_mode):
                break
            with self._opened(path) as fd:
                attributes = attributes if lowers else self._attributes_at(status, fd)
                lowers.append(path)
                if _OPAQUE in os.listxattr(fd):
                    break
        parent.children[name] = folder = _Folder(parent.path + b"/" + name, parent.depth + 1, lowers, attributes)
        os.mkdir(folder.path, 0o700, dir_fd=self._fd)
        return folder

    def _hide(self, folder: _Folder, name: bytes) -> None:
        if name in (b"", b".", b".."):
            raise BadTar("a whiteout must name a file")
        folder.hidden.add(name)
        if child := folder.children.get(name):
            _forget_lowers(child)

    def _hide_all(self, folder: _Folder) -> None:
        if folder is not self._root:
            folder.is_opaque = True
            _forget_lowers(folder)
            return
        for lower in folder.lowers:  # overlayfs ignores the mark on a layer's root
            with self._opened(lower) as fd:
                for name in os.listdir(fd):
                    self._hide(folder, os.fsencode(name))

    def _clear(self, folder: _Folder, name: bytes) -> None:
        """Removes what an earlier entry of this layer put there. What that entry covered stays covered."""
        path = folder.path + b"/" + name
        if folder.children.pop(name, None):
            shutil.rmtree(os.fsdecode(path), dir_fd=self._fd)
        elif self._status(path):
            os.unlink(path, dir_fd=self._fd)
        else:
            return
        folder.hidden.add(name)

    def _link_target(self, names: Sequence[bytes]) -> bytes:
        """A file of a lower layer is copied up first, since other images share that layer."""
        folder = self._resolve(names[:-1])
        found = self._find(folder, names[-1]) if names else None
        if not found or stat.S_ISDIR(found[1].st_mode):
            raise BadTar("it is a hard link to no file of the image")
        (source, status), path = found, folder.path + b"/" + names[-1]
        if source == path:
            return path
        if stat.S_ISLNK(status.st_mode):
            self._write_symlink(path, os.readlink(source, dir_fd=self._fd), self._attributes_at(status))
        elif stat.S_ISFIFO(status.st_mode):
            self._write_fifo(path, self._attributes_at(status))
        else:
            with self._opened(source) as fd:
                self._write_file(path, lambda size: os.read(fd, size), self._attributes_at(status, fd))
        return path

    def _write_file(self, path: bytes, read: Callable[[int], bytes], attributes: _Attributes) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._fd), "wb") as file:
            while data := read(_CHUNK_BYTES):
                file.write(data)
            file.flush()
            _apply(file.fileno(), attributes)

    def _write_symlink(self, path: bytes, target: bytes, attributes: _Attributes) -> None:
        os.symlink(target, path, dir_fd=self._fd)
        if attributes.uid or attributes.gid:
            os.chown(path, attributes.uid, attributes.gid, dir_fd=self._fd, follow_symlinks=False)
        os.utime(path, (attributes.mtime, attributes.mtime), dir_fd=self._fd, follow_symlinks=False)

    def _write_fifo(self, path: bytes, attributes: _Attributes) -> None:
        os.mkfifo(path, 0o600, dir_fd=self._fd)
        with self._opened(path) as fd:
            _apply(fd, attributes._replace(xattrs=()))

    def _attributes_of(self, member: tarfile.TarInfo) -> _Attributes:
        xattrs = tuple(
            (key.removeprefix(_XATTR), _encoded(value))
            for key, value in member.pax_headers.items()
            if key.startswith(_XATTR) and _is_kept(key.removeprefix(_XATTR))
        )
        mtime = member.mtime if 0 <= member.mtime < 1 << 33 else 0
        return _Attributes(member.mode & 0o7777, *self._owner(member.uid, member.gid), mtime, xattrs)

    def _attributes_at(self, status: os.stat_result, fd: int | None = None) -> _Attributes:
        xattrs = () if fd is None else tuple((key, os.getxattr(fd, key)) for key in os.listxattr(fd) if _is_kept(key))
        owner = self._owner(status.st_uid, status.st_gid)
        return _Attributes(stat.S_IMODE(status.st_mode), *owner, status.st_mtime, xattrs)

    def _owner(self, uid: int, gid: int) -> tuple[int, int]:
        if not self._several_ids:
            return 0, 0
        return uid if 0 <= uid <= MAX_ID else NOBODY, gid if 0 <= gid <= MAX_ID else NOBODY

    def _status(self, path: bytes) -> os.stat_result | None:
        try:
            return os.lstat(path, dir_fd=self._fd)
        except FileNotFoundError:
            return None

    @contextlib.contextmanager
    def _opened(self, path: bytes) -> Iterator[int]:
        fd = os.open(path, _READ | os.O_NONBLOCK, dir_fd=self._fd)
        try:
            yield fd
        finally:
            os.close(fd)


def _apply(fd: int, attributes: _Attributes) -> None:
    if attributes.uid or attributes.gid:  # first, since it clears setuid bits and capabilities
        os.chown(fd, attributes.uid, attributes.gid)
    for key, value in attributes.xattrs:
        try:
            os.setxattr(fd, key, value)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    os.chmod(fd, attributes.mode)
    os.utime(fd, (attributes.mtime, attributes.mtime))


def _forget_lowers(folder: _Folder) -> None:
    if folder.lowers:
        folder.lowers = ()
        for child in folder.children.values():
            _forget_lowers(child)


def _is_kept(xattr: str) -> bool:
    """An image must not give overlayfs instructions."""
    return xattr == "security.capability" or (xattr.startswith("user.") and not xattr.startswith("user.overlay."))


def _names(path: str) -> list[bytes]:
    if "\0" in path:
        raise BadTar("a name has a null byte")
    return [name for name in os.path.normpath(b"/" + _encoded(path)).split(b"/") if name]


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
