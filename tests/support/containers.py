"""Images for tests, built from this machine's programs: Debian's busybox-static, and any other with its libraries.

The fixture `image_store` is a store that holds BUSYBOX, as `$KUBETTE_IMAGES`. It skips the test where containers
cannot run, unless CI is set. `add_image` puts further images in it.
"""

import asyncio
import functools
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kubette.node.images.service import Images
from tests.node.images.support import Built, entry, load, symlink, tar_of
from tests.support.no_route import unavailable

BUSYBOX = "busybox:1"  # a shell and its tools; /www/index.html says "hello"
USERS = "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
GROUPS = "root:x:0:\napp:x:2345:\nextra:x:3456:app\nnogroup:x:65534:\n"


def _find(program):
    if path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
        return path
    return unavailable(f"{program} is not installed")


def _libraries(path):
    listed = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
    if "statically linked" in listed:  # as ldd says of a Go program that needs the loader and nothing else
        return [each for each in _libraries("/bin/sh") if "/ld-" in each]
    return re.findall(r"(/\S+) \(0x", listed)


def program_layer(*programs):
    """A layer with each program in /bin, and the libraries that it loads. A program is a name on PATH, or a path."""
    files = {}
    for path in map(_find, programs):
        for library in _libraries(path):
            is_loader = "/ld-" in library
            files[library[1:] if is_loader else f"lib/{Path(library).name}"] = library
        files[f"bin/{Path(path).name}"] = path
    return tar_of(*(entry(name, Path(source).read_bytes(), mode=0o755) for name, source in files.items()))


@functools.cache
def busybox_layers():
    tools = subprocess.check_output([_find("busybox"), "--list"], text=True).split()
    rest = tar_of(
        *(symlink(f"bin/{tool}", "busybox") for tool in tools if tool != "busybox"),
        *map(entry, ("etc/", "root/", "run/", "var/", "www/", "home/")),
        entry("home/app/", uid=1234, gid=2345),
        entry("tmp/", mode=0o1777),
        symlink("var/run", "/run"),
        entry("etc/passwd", USERS.encode()),
        entry("etc/group", GROUPS.encode()),
        entry("www/index.html", b"hello\n"),
    )
    return program_layer("busybox"), rest


def archive_of(name, *layers, **config):
    """An OCI archive of busybox and these layers. The keywords are those of an image's config, such as Cmd and User."""
    return Built(*busybox_layers(), *layers, pack="plain", **{"Cmd": ["sh"], **config}).oci_archive(name)


def add_image(name, *layers, **config):
    """To the store of `image_store`, as `archive_of` builds it. It can be called with or without a running loop."""

    async def add(archive):
        async with Images() as images:
            await load(images, archive)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, add(archive_of(name, *layers, **config))).result()
    return name


@functools.cache
def _obstacle(folder):
    from kubette.node.runtimes.container.doctor import examine

    return "\n".join(str(each) for each in examine(folder) if each.fatal)


@pytest.fixture(scope="module")
def image_store(tmp_path_factory):
    if obstacle := _obstacle(tmp_path_factory.getbasetemp() / "trial"):
        unavailable(f"this machine cannot run containers: {obstacle}")
    folder = tmp_path_factory.getbasetemp() / "image-store"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBETTE_IMAGES", str(folder))
        if not folder.exists():
            add_image(BUSYBOX)
        yield folder
