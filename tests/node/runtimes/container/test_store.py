"""Unpacked layers belong to the ids of containers, and yet their user must be able to delete them."""

from tests.node.images.support import entry, tar_of
from tests.node.runtimes.container.support import ContainerRig, box
from tests.support.command import run_kubette
from tests.support.containers import BUSYBOX, add_image


async def test_an_image_that_has_run_can_be_removed_whole(image_store, plane, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBETTE_IMAGES", str(tmp_path))
    add_image(BUSYBOX, tar_of(entry("private/", uid=1234, mode=0o700), entry("private/file", uid=1234)))
    node = await ContainerRig(plane).start()
    await node.lines(box("true"))
    await node.stop()
    assert list(tmp_path.glob("unpacked/*/*/"))
    removed = run_kubette("images", "remove", BUSYBOX)
    assert (removed.returncode, removed.stderr) == (0, "")
    assert list(tmp_path.glob("unpacked/*/*")) == []
