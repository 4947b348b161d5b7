import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kubette.node.images.errors import ImageError
from kubette.node.images.service import Images
from tests.node.images.support import PACK, Built, ThreadHelper, app, entry, load, stacked, tar_of

FIXTURES = Path(__file__).parents[1] / "fixtures"


async def put(built, name="app:1"):
    async with Images() as images:
        await images.unpack((await load(images, built.oci_archive(name)))[0], ThreadHelper())


async def prune(*names, unused=False):
    async with Images() as images:
        removed = await (images.remove_unused() if unused else images.remove(names))
        await images.collect(ThreadHelper().remove_tree)
        return [image.name for image in removed]


def contents(folder):
    return [*folder.glob("blobs/*/*"), *folder.glob("unpacked/*/*"), *folder.glob("leases/*")]


async def test_a_store_of_version_1_opens(folder, images):
    shutil.copytree(FIXTURES / "images-v1", folder)
    image = await images.find("a.io/app:1")
    assert (image.config.user, image.config.cmd, image.config.working_dir) == ("app", ("sh",), "/etc")
    assert image.image_id == f"a.io/app@{image.digests[0]}"
    helper = ThreadHelper()
    assert stacked(await images.unpack(image, helper)) == {"etc": {"base": b"base"}, "text": b"hello"}
    assert helper.runs == 1, "the lower layer was unpacked already"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("images.json", '{"version": 2}', "format version 2: upgrade kubette"),
        ("images.json", "{", "is damaged"),
        ("blobs", "", "is not an image store"),
    ],
)
async def test_another_folder_is_refused_and_left_alone(folder, images, name, text, message):
    folder.mkdir()
    (folder / name).write_text(text)
    with pytest.raises(ImageError, match=message):
        await images.list()
    assert stacked([folder]) == {name: text.encode()}


async def test_removing_keeps_what_another_image_shares(folder):
    await put(app("one"), "app:1")
    await put(two := app("two"), "app:2")
    with pytest.raises(ImageError, match="no such image: app:3"):
        await prune("app:2", "app:3")
    assert await prune("app:1") == ["docker.io/library/app:1"]
    async with Images() as images:
        folders = await images.unpack(await images.find("app:2"), helper := ThreadHelper())
    assert (stacked(folders)["text"], helper.runs) == (b"two", 0)
    await prune(two.id[7:19])
    assert contents(folder) == []


async def test_nothing_is_taken_from_under_a_running_cluster(folder):
    await put(app("used"), "app:1")
    await put(app("idle"), "app:2")
    async with Images() as cluster:
        image = await cluster.find("app:1")
        assert await prune(unused=True) == ["docker.io/library/app:2"]
        await prune("app:1")
        assert await cluster.find("app:1") is None
        assert stacked(await cluster.unpack(image, ThreadHelper()))["text"] == b"used"
    await prune()
    assert contents(folder) == []


async def test_what_a_killed_process_held_and_left_is_pruned(folder):
    await put(app())
    program = (
        "from kubette.node.images.store import *; s = Store(default_folder()); s.find('app:1');"
        "t = s.scratch(); print(s.scratch_in(s.unpacked / 'test'), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        draft = Path(process.stdout.readline().decode().strip())
        await prune("app:1")
        assert draft.is_dir()
        assert len(list(folder.glob("blobs/*/*"))) == 3
        process.kill()
    await prune()
    assert contents(folder) == []


async def test_clusters_that_start_together_unpack_each_layer_once(folder):
    helper = ThreadHelper()

    async def start(number):
        async with Images() as images:
            (image,) = await load(images, app().oci_archive(f"app:{number}"))
            await prune()
            return stacked(await images.unpack(image, helper))["text"]

    assert await asyncio.gather(*map(start, range(6))) == [b"hello"] * 6
    assert helper.runs == 2
    async with Images() as images:
        assert len(await images.list()) == 6


async def test_a_blob_that_changed_on_disk_is_not_unpacked_and_loading_mends_it(folder, images):
    (image,) = await load(images, app().oci_archive())
    (folder / "blobs/sha256" / image.layers[1].digest[7:]).write_bytes(PACK["gzip"](tar_of(entry("other"))))
    with pytest.raises(ImageError, match="wrong diff ID"):
        await images.unpack(image, ThreadHelper())
    assert [path.name for path in folder.glob("unpacked/*/*") if path.is_dir()] == image.folders[:1]
    await load(images, app().oci_archive())
    assert stacked(await images.unpack(image, ThreadHelper()))["text"] == b"hello"


async def test_a_cancelled_unpack_leaves_no_folder(folder, images):
    (image,) = await load(images, Built(tar_of(entry("large", bytes(4 << 20)))).oci_archive())
    stuck, started = ThreadHelper(), asyncio.Event()

    async def never_read(*_, **__):
        started.set()
        await asyncio.Future()

    stuck.run_chrooted = never_read
    task = asyncio.create_task(images.unpack(image, stuck))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert not any(path.is_dir() for path in folder.glob("unpacked/*/*"))
    assert len(stacked(await images.unpack(image, ThreadHelper()))["large"]) == 4 << 20


async def test_an_image_with_no_layers_has_one_empty_folder(images):
    (image,) = await load(images, Built().oci_archive())
    assert [list(path.iterdir()) for path in await images.unpack(image, ThreadHelper())] == [[]]
