"""Small images in every packaging, and a stand-in for the runtime's helper."""

import asyncio
import gzip
import hashlib
import io
import json
import os
import stat
import tarfile
import tempfile
from types import SimpleNamespace

from kubette.node.images import layers, manifests, unpacker
from kubette.node.images.content import zstd

OCI = "application/vnd.oci.image."
PACK = {"gzip": lambda data: gzip.compress(data, mtime=0), "zstd": zstd.compress, "plain": bytes}


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry(name, data=b"", **fields):
    """A name that ends in a slash is a folder."""
    member = tarfile.TarInfo(name)
    member.size = len(data)
    if name.endswith("/"):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
    for key, value in fields.items():
        setattr(member, key, value)
    return member, data


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=target)


def tar_of(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for member, data in entries:
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


class Built:
    """An image: `blobs` by digest, and `top`, the descriptor of its manifest or index."""

    def __init__(self, *tars, pack="gzip", architecture=None, diff_ids=None, **config):
        self.tars, self.blobs = tars, {}
        self.platform = {"os": "linux", "architecture": architecture or manifests.architecture()}
        rootfs = {"type": "layers", "diff_ids": diff_ids or [digest_of(tar) for tar in tars]}
        self.config = self.add({**self.platform, "config": config, "rootfs": rootfs}, "config.v1+json")
        suffix = "" if pack == "plain" else f"+{pack}"
        self.layers = [self.add(PACK[pack](tar), f"layer.v1.tar{suffix}") for tar in tars]
        self.top = self.add_manifest("manifest", config=self.config, layers=self.layers)
        self.id = self.config["digest"]

    def add(self, content, media_type):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[digest_of(data)] = data
        return {"mediaType": OCI + media_type, "digest": digest_of(data), "size": len(data)}

    def add_manifest(self, kind, **fields):
        return self.add({"schemaVersion": 2, "mediaType": f"{OCI}{kind}.v1+json", **fields}, f"{kind}.v1+json")

    def in_index_with(self, *others):
        for other in others:
            self.blobs |= other.blobs
        self.top = self.add_manifest("index", manifests=[{**x.top, "platform": x.platform} for x in (*others, self)])
        return self

    def oci_archive(self, name="app:1", *further, annotation="io.containerd.image.name"):
        index = {"schemaVersion": 2, "manifests": [{**self.top, "annotations": {annotation: name}}]}
        blobs = [entry("blobs/" + digest.replace(":", "/"), data) for digest, data in self.blobs.items()]
        blobs.append(entry("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'))
        return tar_of(*blobs, entry("index.json", json.dumps(index).encode()), *further)

    def docker_archive(self, *tags):
        """As Docker wrote it before version 25."""
        files = []
        for number, tar in enumerate(self.tars):
            first, name = self.tars.index(tar), f"{number}/layer.tar"
            files.append(entry(name, tar) if first == number else symlink(name, f"../{first}/layer.tar"))
        config = f"{self.id[7:]}.json"
        listed = [{"Config": config, "RepoTags": tags or None, "Layers": [member.name for member, _ in files]}]
        return tar_of(*files, entry(config, self.blobs[self.id]), entry("manifest.json", json.dumps(listed).encode()))


def app(text="hello", **options):
    return Built(tar_of(entry("etc/"), entry("etc/base", b"base")), tar_of(entry("text", text.encode())), **options)


async def load(images, archive, **options):
    with tempfile.TemporaryFile() as file:
        file.write(archive)
        file.seek(0)
        return await images.load(file, **options)


class ThreadHelper:
    """Runs the unpacker with no chroot, so that only its own care keeps it inside its folder."""

    def __init__(self):
        self.ids, self.runs = SimpleNamespace(key="test", several=os.geteuid() == 0), 0

    async def run_chrooted(self, folder, file, function, arguments, *, fds, lower):
        self.runs += 1
        fds = [os.dup(fds[0]), os.open(lower[0], os.O_RDONLY)]
        try:
            await asyncio.to_thread(unpacker.main, fds, **arguments, folder=str(folder))
        except unpacker.BadTar as error:
            raise OSError(str(error)) from None
        finally:
            for fd in fds:
                os.close(fd)

    async def remove_tree(self, path):
        layers.delete(path)


def stacked(folders):
    """What overlayfs shows of these folders, lowest first: bytes for a file, text for a link, a dict for a folder."""

    def merge(shown, folder):
        for path in folder.iterdir():
            mode, below = path.lstat().st_mode, shown.pop(path.name, None)
            if stat.S_ISDIR(mode):
                is_merged = isinstance(below, dict) and "user.overlay.opaque" not in os.listxattr(path)
                shown[path.name] = merge(below if is_merged else {}, path)
            elif not stat.S_ISCHR(mode):
                shown[path.name] = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes()
        return shown

    shown = {}
    for folder in folders:
        merge(shown, folder)
    return shown
