import os
import stat
import struct
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kubette.node.images import unpacker
from tests.node.images.support import entry, hard_link, stacked, symlink, tar_of

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="giving files away needs root")


def unpack(root, *layers, several_ids=False, max_bytes=1 << 30, max_entries=1000):
    folders = []
    layers_fd = os.open(root, os.O_RDONLY)
    try:
        for layer in layers:
            with tempfile.TemporaryFile() as tar:
                tar.write(layer if isinstance(layer, bytes) else tar_of(*layer))
                tar.seek(0)
                lowers = [lower.name for lower in reversed(folders)]
                folders.append(Path(tempfile.mkdtemp(dir=root)))
                unpacker.main([tar.fileno(), layers_fd], lowers, several_ids, max_bytes, max_entries, str(folders[-1]))
    finally:
        os.close(layers_fd)
    return folders


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


def test_modes_times_links_and_fifos_are_kept_and_devices_are_not(tmp_path):
    layer = [
        entry("./tmp/", mode=0o1777, mtime=5),
        entry("tmp/su", b"x", mode=0o4755, mtime=7),
        hard_link("again", "./tmp/su"),
        symlink("absolute", "/tmp/su"),
        entry("fifo", type=tarfile.FIFOTYPE),
        entry("null", type=tarfile.CHRTYPE),
    ]
    (folder,) = unpack(tmp_path, layer)
    assert [(mode_of(folder / x), (folder / x).stat().st_mtime) for x in ("tmp", "again")] == [(0o1777, 5), (0o4755, 7)]
    assert (folder / "again").samefile(folder / "tmp/su")
    assert os.readlink(folder / "absolute") == "/tmp/su"
    assert (folder / "fifo").is_fifo()
    assert not (folder / "null").exists()


@as_root
def test_owners_and_capabilities_are_kept(tmp_path):
    bind = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
    headers = {"SCHILY.xattr.security.capability": bind.decode()}
    layer = [entry("a", uid=70, gid=71, mode=0o2755, pax_headers=headers), entry("b", uid=1 << 20)]
    (folder,) = unpack(tmp_path, layer, several_ids=True)
    assert ((folder / "a").stat()[4:6], mode_of(folder / "a")) == ((70, 71), 0o2755)
    assert os.getxattr(folder / "a", "security.capability") == bind
    assert (folder / "b").stat().st_uid == 65534


def test_an_image_cannot_instruct_overlayfs(tmp_path):
    headers = {f"SCHILY.xattr.{key}": "y" for key in ("user.overlay.opaque", "trusted.overlay.opaque", "user.mine")}
    (folder,) = unpack(tmp_path, [entry("a/", pax_headers=headers)])
    assert [key for key in os.listxattr(folder / "a") if not key.startswith("security.")] == ["user.mine"]


def test_an_omitted_parent_keeps_its_mode_or_stays_a_link(tmp_path):
    lower = [entry("tmp/", mode=0o1777), entry("usr/lib/"), symlink("lib", "usr/lib")]
    folders = unpack(tmp_path, lower, [entry("tmp/a"), entry("lib/b"), entry("new/c")])
    assert stacked(folders) == {"tmp": {"a": b""}, "usr": {"lib": {"b": b""}}, "lib": "usr/lib", "new": {"c": b""}}
    assert (mode_of(folders[1] / "tmp"), mode_of(folders[1] / "new")) == (0o1777, 0o755)


def test_a_hard_link_into_a_lower_layer_leaves_that_layer_alone(tmp_path):
    lower, upper = unpack(tmp_path, [entry("bin/a", b"x", mode=0o750)], [hard_link("b", "bin/a")])
    assert ((upper / "b").read_bytes(), mode_of(upper / "b")) == (b"x", 0o750)
    assert (upper / "b").samefile(upper / "bin/a")
    assert (lower / "bin/a").stat().st_nlink == 1


@pytest.mark.parametrize(
    ("upper", "shown"),
    [
        ([".wh.a"], {"b": b""}),
        (["a/new", "a/.wh..wh..opq"], {"a": {"new": b""}, "b": b""}),
        (["a/new", ".wh.a"], {"a": {"new": b""}, "b": b""}),
        ([".wh.a", "a/new"], {"a": {"new": b""}, "b": b""}),
        (["a", "a/"], {"a": {}, "b": b""}),
        (["a/new", ".wh..wh..opq"], {"a": {"new": b""}}),
    ],
)
def test_whiteouts_hide_only_lower_layers(tmp_path, upper, shown):
    assert stacked(unpack(tmp_path, [entry("a/old"), entry("b")], map(entry, upper))) == shown


def test_a_whiteout_of_nothing_leaves_nothing(tmp_path):
    (folder,) = unpack(tmp_path, [entry("a/.wh.b")])
    assert os.listdir(folder / "a") == []


@pytest.mark.parametrize("layer", [b"", bytes(1024)])
def test_a_layer_may_be_empty(tmp_path, layer):
    assert stacked(unpack(tmp_path, layer)) == {}


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ([entry(str(n)) for n in range(11)], "more entries than the limit of 10"),
        ([entry("a/" * 20 + "b")], "more folders than the limit"),
        ([entry("a", bytes(3000)), entry("b", bytes(3000))], "larger than the limit"),
        ([entry("a" * (2 << 20))], "header is larger than the limit"),
        ([symlink("a", "a"), entry("a/b")], "too many levels"),
        ([entry("a"), entry("a/b")], "not a folder"),
        ([hard_link("a", "/etc/passwd")], "hard link to no file"),
        ([entry("a/.wh...")], "must name a file"),
        (tar_of(entry("a", bytes(2000)))[:1000], "unexpected end of data"),
        (tar_of(entry("a"))[:512] + b"x" * 512, "header is damaged"),
        (b"not a tar", "invalid tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_refused(tmp_path, layer, message):
    with pytest.raises(unpacker.BadTar, match=message):
        unpack(tmp_path, layer, max_bytes=5000, max_entries=10)


def test_nesting_is_limited(tmp_path):
    with pytest.raises(unpacker.BadTar, match="deeper than the limit of 256"):
        unpack(tmp_path, [entry("a/" * 300)])


def paths(*names, size):
    return st.lists(st.sampled_from(names), min_size=1, max_size=size).map("/".join)


WILD = paths("a", "a", "b", "..", "outside", "keep", ".wh.keep", ".wh..wh..opq", size=3)
TARGETS = WILD | st.sampled_from(["{}", "{}/keep", "../../outside", "../../outside/keep"])


@settings(max_examples=200)
@given(st.lists(st.lists(st.tuples(st.sampled_from("fdssh"), WILD, TARGETS), max_size=5), max_size=3))
@example([[("s", "a", "{}"), ("f", "a/keep", "")]])
@example([[("s", "a", "../../outside")], [("f", "a/keep", ""), ("d", "a", "")]])
@example([[("s", "a", "{}/keep"), ("h", "b", "a"), ("f", "b", "")]])
@example([[("s", "a", "{}")], [("h", "b", "a/keep")]])
def test_no_layer_reaches_outside_its_folder(layers):
    with tempfile.TemporaryDirectory() as top:
        (outside := Path(top, "outside")).mkdir()
        (outside / "keep").write_text("secret")
        (root := Path(top, "layers")).mkdir()
        make = {"f": lambda name, _: entry(name), "d": lambda name, _: entry(name + "/"), "s": symlink, "h": hard_link}
        before = [path.stat() for path in (outside, outside / "keep")]
        try:
            tars = [[make[kind](name, target.format(outside)) for kind, name, target in layer] for layer in layers]
            assert "secret" not in str(stacked(unpack(root, *tars)))
        except unpacker.BadTar:
            pass
        assert [path.stat() for path in (outside, outside / "keep")] == before
        assert stacked([outside]) == {"keep": b"secret"}
        assert sorted(os.listdir(top)) == ["layers", "outside"]
        assert all(name.startswith("tmp") for name in os.listdir(root))


TREES = st.recursive(
    st.sampled_from([b"1", b"2", "link"]), lambda inner: st.dictionaries(st.sampled_from("abc"), inner), max_leaves=8
)


def changes(old, new, prefix, rng):
    """The entries of a layer that turns one tree into another, in one of the ways that builders write them."""
    own, whiteouts = [], [entry(f"{prefix}.wh.{name}") for name in old if name not in new]
    if old and rng.random() < 0.3:
        old, whiteouts = {}, [entry(f"{prefix}.wh..wh..opq")]
    for name, value in new.items():
        was = old.get(name)
        if isinstance(value, dict):
            if not isinstance(was, dict) or rng.random() < 0.5:
                own.append(entry(f"{prefix}{name}/"))
            own += changes(was if isinstance(was, dict) else {}, value, f"{prefix}{name}/", rng)
        elif value != was:
            own.append(entry(prefix + name, value) if isinstance(value, bytes) else symlink(prefix + name, value))
    return whiteouts + own if rng.random() < 0.5 else own + whiteouts


@given(st.lists(st.dictionaries(st.sampled_from("abc"), TREES), min_size=2, max_size=4), st.randoms())
def test_stacked_layers_show_each_tree_that_they_were_made_from(trees, rng):
    layers = [changes(old, new, "", rng) for old, new in zip([{}, *trees], trees, strict=False)]
    with tempfile.TemporaryDirectory() as root:
        folders = unpack(root, *layers)
        assert [stacked(folders[: count + 1]) for count in range(len(trees))] == trees
