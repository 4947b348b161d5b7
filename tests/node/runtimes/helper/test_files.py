import os

import pytest

from kubette.node.runtimes.helper.files import remove_tree
from tests.support import no_route


def test_removal_follows_no_link_and_goes_to_any_depth(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "file").touch()
    (tmp_path / "pod").mkdir()
    here = os.open(tmp_path / "pod", os.O_RDONLY)
    for _ in range(1500):  # past both Python's recursion limit and the longest path
        os.mkdir("deeper", dir_fd=here)
        above, here = here, os.open("deeper", os.O_RDONLY, dir_fd=here)
        os.close(above)
    os.symlink(kept, "link", dir_fd=here)
    os.fchmod(here, 0)
    os.close(here)
    remove_tree(str(tmp_path / "pod"))
    assert sorted(tmp_path.rglob("*")) == [kept, kept / "file"]


@pytest.mark.no_route
def test_a_folder_with_a_mount_in_it_is_kept(tmp_path):
    (spot := tmp_path / "my pod/volume").mkdir(parents=True)
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/file").touch()
    no_route.mount(tmp_path / "disk", spot, flags=4096)  # MS_BIND
    with pytest.raises(OSError, match="something is mounted"):
        remove_tree(str(spot.parent))
    assert (tmp_path / "disk/file").exists()


def test_removal_goes_on_when_another_takes_a_folder_from_under_it(tmp_path, monkeypatch):
    (inner := tmp_path / "pod/container").mkdir(parents=True)
    lstat = os.lstat

    def lstat_and_remove(path, **options):
        status = lstat(path, **options)
        if path == inner.name:
            inner.rmdir()
        return status

    monkeypatch.setattr(os, "lstat", lstat_and_remove)
    remove_tree(str(inner.parent))
    assert list(tmp_path.iterdir()) == []
