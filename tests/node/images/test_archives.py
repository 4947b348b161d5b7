import json

import pytest

from kubette.node.images import content
from kubette.node.images.errors import ImageError
from tests.node.images.support import PACK, Built, ThreadHelper, app, digest_of, entry, load, stacked, tar_of

APP = "docker.io/library/app:1"
FILES = {"etc": {"base": b"base"}, "text": b"hello"}


@pytest.mark.parametrize("outer", PACK)
@pytest.mark.parametrize("inner", PACK)
async def test_an_oci_archive_loads_in_any_compression(images, outer, inner):
    built = app(pack=inner, Cmd=["sh"])
    await load(images, PACK[outer](built.oci_archive()))
    image = await images.find("app:1")
    assert (image.name, image.id, image.config.cmd) == (APP, built.id, ("sh",))
    assert image == await images.find(f"app@{built.top['digest']}") == await images.find(built.id)
    assert stacked(await images.unpack(image, ThreadHelper())) == FILES


async def test_an_old_docker_archive_loads_with_every_tag_and_a_repeated_layer(images):
    same = tar_of(entry("a", b"1"))
    loaded = await load(images, Built(same, tar_of(entry("a", b"2")), same).docker_archive("app:1", "a.io/b:2"))
    assert [image.name for image in loaded] == [APP, "a.io/b:2"]
    folders = await images.unpack(loaded[0], ThreadHelper())
    assert (len(set(folders)), stacked(folders)) == (3, {"a": b"1"})


async def test_a_new_docker_archive_takes_its_names_from_either_list(images):
    built = app()
    listed = [{"Config": f"blobs/sha256/{built.id[7:]}", "RepoTags": ["app:1"], "Layers": []}]
    docker = entry("manifest.json", json.dumps(listed).encode())
    (image,) = await load(images, built.oci_archive("1", docker, annotation="org.opencontainers.image.ref.name"))
    assert (image.name, image.digests) == (APP, (built.top["digest"],))


async def test_an_index_may_lack_the_content_of_other_platforms(images):
    other = app("other", architecture="s390x")
    built = app().in_index_with(other)
    del built.blobs[other.top["digest"]]
    assert [image.id for image in await load(images, built.oci_archive())] == [built.id]


async def test_an_image_with_no_name_goes_by_its_id_or_by_the_name_given(images):
    built = app()
    assert [image.name for image in await load(images, built.docker_archive())] == [built.id]
    assert [image.name for image in await load(images, built.docker_archive(), name="app:1")] == [APP]


def with_blob(change):
    built = app()
    digest = built.layers[1]["digest"]
    if (data := change(built.blobs.pop(digest))) is not None:
        built.blobs[digest] = data
    return built.oci_archive()


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (b"", "lists no image"),
        (b"hello", "invalid tar"),
        (tar_of(entry("bin/sh")), "docker save"),
        (app().oci_archive()[:700], "unexpected end of data"),
        (PACK["gzip"](app().oci_archive())[:-20], "cannot decompress"),
        (with_blob(lambda data: data[:-1] + b"x"), "wrong digest"),
        (with_blob(lambda data: None), "the archive lacks"),
        (app(diff_ids=[digest_of(b"")]).oci_archive(), "2 layers and 1 diff IDs"),
        (app(architecture="s390x").oci_archive(), "the image is for linux/s390x"),
        (app().oci_archive("App"), "cannot name an image 'App'"),
        (Built(*[b""] * 128).oci_archive(), "the limit is 127"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_archive_is_refused_and_leaves_nothing(images, folder, archive, message):
    with pytest.raises(ImageError, match=message):
        await load(images, archive)
    assert await images.list() == []
    assert sorted(path.name for path in folder.rglob("*") if path.is_file()) == ["held", "images.json", "images.spare"]


async def test_an_image_cannot_claim_the_diff_ids_of_another(images):
    honest = app()
    await load(images, honest.oci_archive())
    with pytest.raises(ImageError, match="wrong diff ID"):
        await load(images, app("poison", diff_ids=list(map(digest_of, honest.tars))).oci_archive("liar:1"))


@pytest.mark.parametrize(("limit", "value"), [("MAX_LAYER_BYTES", 5000), ("MAX_LAYER_ENTRIES", 1)])
async def test_a_layer_past_a_limit_is_refused(images, monkeypatch, limit, value):
    monkeypatch.setattr(content, limit, value)
    with pytest.raises(ImageError, match="than the limit"):
        await load(images, app().oci_archive())
