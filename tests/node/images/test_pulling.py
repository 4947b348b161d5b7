import asyncio
import json
import os
import random
import socket
import time

import jwt
import pytest
from aiohttp import web

from kubette.node.images import registry
from kubette.node.images.errors import ImageError
from kubette.node.images.service import Images
from tests.node.images.registries import (
    BASIC,
    HTPASSWD,
    NAMES,
    REMOTE,
    Certificate,
    SmallRegistry,
    docker_registry,
    push,
    secret_for,
    serving,
)
from tests.node.images.support import Built, ThreadHelper, app, digest_of, entry, load, stacked, tar_of
from tests.support.command import run_kubette
from tests.support.no_route import add_host, mount

pytestmark = pytest.mark.no_route
OPEN, WITH_BASIC, WITH_BEARER = "127.0.0.1:5000", "localhost:5001", "127.0.0.1:5002"
SMALL = "registry.test/app:1"
MULTI = app(pack="zstd").in_index_with(app("other", architecture="s390x"))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    add_host(REMOTE, *NAMES)
    return Certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def real(tmp_path_factory, certificate):
    (folder := tmp_path_factory.mktemp("registry")).joinpath("htpasswd").write_text(HTPASSWD)
    basic = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
    realm = {"realm": "http://127.0.0.1:5003/token", "service": "test", "issuer": "test"}
    with (
        docker_registry(folder, OPEN),
        docker_registry(folder, WITH_BASIC, tls=certificate.files, auth=basic),
        docker_registry(folder, WITH_BEARER, auth={"token": {**realm, "rootcertbundle": str(certificate.file)}}),
    ):
        push(OPEN, "library/app", "1", app())
        push(OPEN, "team/multi", "latest", MULTI)
        yield


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch, certificate):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.file))
    monkeypatch.setattr(registry, "RETRY_SECONDS", (0, 0, 0))
    return tmp_path / "config.json"


@pytest.fixture
async def small(certificate):
    async with serving((server := SmallRegistry(app())).handle, REMOTE, 443, certificate.context):
        yield server


async def text_of(images, image):
    return stacked(await images.unpack(image, ThreadHelper()))["text"]


def test_the_namespace_has_no_route_out():
    with open("/proc/net/route") as routes:
        assert [line.split()[0] for line in routes] == ["Iface"]
    assert "eth0" not in dict(socket.if_nameindex()).values()


async def test_an_index_is_pulled_by_tag_and_by_digest(real, images):
    pinned = f"{OPEN}/team/multi@{MULTI.top['digest']}"
    image = await images.pull(f"{OPEN}/team/multi")
    assert (image.id, image.image_id, await text_of(images, image)) == (MULTI.id, pinned, b"hello")
    assert await images.find(pinned) == image
    assert (await images.pull(f"{OPEN}/team/multi:ignored@{MULTI.top['digest']}")).name == pinned


async def test_a_missing_tag_gets_containerds_message(real, images):
    name = f"{OPEN}/team/multi:2"
    with pytest.raises(ImageError) as caught:
        await images.pull(name)
    expected = f'failed to pull and unpack image "{name}": failed to resolve reference "{name}": {name}: not found'
    assert str(caught.value) == expected


def test_the_command_pulls_a_short_name_through_the_mirror_that_works(real, folder):
    mirrors = ["--registry-mirror", "http://127.0.0.1:1", "--registry-mirror", f"http://{OPEN}"]
    result = run_kubette("images", "pull", "app:1", *mirrors)
    assert (result.stdout, result.stderr) == ("docker.io/library/app:1\n", "")


async def test_basic_logins_are_tried_in_turn_even_for_a_stored_image(real, images):
    name, wrong = f"{WITH_BASIC}/library/app:1", secret_for(WITH_BASIC, "wrong")
    assert (await images.pull(name, [wrong, secret_for(WITH_BASIC)])).id == app().id
    for secrets in ([], [wrong], [secret_for("other.test")]):
        with pytest.raises(ImageError, match=r"pull access denied.*401 Unauthorized.*authentication required"):
            await images.pull(name, secrets)


async def test_a_bearer_token_comes_from_a_login_or_an_identity_token(real, images, certificate, docker_config):
    async def token(request):
        asked = await request.post() or request.query
        is_known = request.headers.get("Authorization") == BASIC or asked.get("refresh_token") == "identity"
        access = [{"type": "repository", "name": asked["scope"].split(":")[1], "actions": ["pull"]}] if is_known else []
        claims = {"iss": "test", "aud": asked["service"], "exp": int(time.time()) + 600, "access": access}
        signed = jwt.encode(claims, certificate.key, "ES256", {"x5c": [certificate.der]})
        return web.json_response({"access_token" if request.method == "POST" else "token": signed})

    name = f"{WITH_BEARER}/library/app:1"
    async with serving(token, "127.0.0.1", 5003):
        with pytest.raises(ImageError, match="pull access denied"):
            await images.pull(name)
        assert (await images.pull(name, [secret_for(WITH_BEARER)])).id == app().id
        docker_config.write_text(json.dumps({"auths": {WITH_BEARER: {"identitytoken": "identity"}}}))
        assert (await images.pull(name)).id == app().id


async def test_a_broken_credential_helper_stops_only_a_private_pull(real, images, docker_config):
    docker_config.write_text('{"credsStore": "absent"}')
    await images.pull(f"{OPEN}/library/app:1")
    with pytest.raises(ImageError, match="cannot run docker-credential-absent"):
        await images.pull(f"{WITH_BASIC}/library/app:1")


async def test_docker_hub_is_asked_after_its_mirror_which_gets_no_login_of_the_hubs(small, folder):
    async def interfere(request):
        if request.host == "cdn.test" or request.headers.get("Authorization") != BASIC:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="x"'})

    small.interfere = interfere
    async with Images(mirrors=["https://cdn.test", "quay.io=https://registry.test"]) as images:
        await images.pull("app", [secret_for("https://index.docker.io/v1/")])
    assert [(str(request.url), "Authorization" in request.headers) for request in small.requests[:3]] == [
        ("https://cdn.test/v2/library/app/manifests/latest?ns=docker.io", False),
        ("https://registry-1.docker.io/v2/library/app/manifests/latest", False),
        ("https://registry-1.docker.io/v2/library/app/manifests/latest", True),
    ]


async def test_a_redirect_keeps_its_signature_and_carries_no_login_elsewhere(small, images):
    async def interfere(request):
        if request.host == "cdn.test":
            return None
        if request.headers.get("Authorization") != BASIC:
            return web.Response(status=401, headers={"WWW-Authenticate": "Basic"})
        if "/blobs/" in request.path:
            target = f"https://cdn.test{request.path}?sig=a%2Fb%3D" if request.query else f"{request.path}?moved=1"
            return web.Response(status=307, headers={"Location": target})

    small.interfere = interfere
    assert await text_of(images, await images.pull(SMALL, [secret_for("*.test")])) == b"hello"
    elsewhere = [request for request in small.requests if request.host == "cdn.test"]
    assert [(x.raw_path.partition("?")[2], x.headers.get("Authorization")) for x in elsewhere] == [
        ("sig=a%2Fb%3D", None)
    ] * 3


async def test_an_expired_token_is_renewed(small, images):
    tokens = []

    async def interfere(request):
        if request.path == "/token":
            tokens.append(str(len(tokens)))
            return web.json_response({"token": tokens[-1]})
        if request.headers.get("Authorization") not in (["Bearer 1"] if "/blobs/" in request.path else ["Bearer 0"]):
            return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer realm="https://cdn.test/token"'})

    small.interfere = interfere
    await images.pull(SMALL)
    assert tokens == ["0", "1"]


@pytest.mark.parametrize(
    ("status", "headers", "message"),
    [
        (302, {"Location": "http://cdn.test/"}, "plain HTTP is only for loopback"),
        (302, {"Location": "http://127.0.0.1:5004/"}, "may not point to this machine"),
        (302, {"Location": "/again"}, "stopped after 10 redirects"),
        (302, {"Location": "https://[/"}, "invalid URL"),
        (302, {"Location": "ftp://cdn.test/"}, "not an HTTP URL"),
        (401, {"WWW-Authenticate": 'Bearer realm="http://cdn.test/"'}, "plain HTTP is only for loopback"),
        (401, {"WWW-Authenticate": "Bearer"}, "not an HTTP URL"),
        (429, {"Retry-After": "3600"}, "429 Too Many Requests"),
        (503, {}, "503 Service Unavailable"),
        (200, {}, "invalid manifest"),
    ],
)
async def test_a_bad_answer_is_named(small, images, status, headers, message):
    async def interfere(request):
        return web.Response(status=status, headers=headers)

    small.interfere = interfere
    with pytest.raises(ImageError, match=message):
        await images.pull(SMALL)


async def test_a_remote_registry_needs_trusted_tls(small, images, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(ImageError, match=r"cannot trust registry\.test"):
        await images.pull(SMALL)
    async with serving(small.handle, REMOTE, 5000):
        with pytest.raises(ImageError, match=r"cannot connect to registry\.test:5000"):
            await images.pull("registry.test:5000/app")
    assert small.requests == []


async def test_a_proxy_is_used_unless_the_host_is_exempt(small, images, monkeypatch):
    heads = []

    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection(REMOTE, 443)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    monkeypatch.setenv("HTTPS_PROXY", "user:secret@127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "cdn.test")
    async with await asyncio.start_server(tunnel, "127.0.0.1", 3128):
        await images.pull("cdn.test/app")
        assert heads == []
        await images.pull(SMALL)
    assert heads[0].startswith("CONNECT registry.test:443 ")
    assert f"Proxy-Authorization: {BASIC}" in heads[0]


@pytest.mark.parametrize("has_ranges", [True, False])
async def test_a_pull_outlasts_errors_and_a_cut_connection(small, images, has_ranges):
    layer = small.built.layers[1]

    async def interfere(request):
        if len(small.requests) <= 2:
            return web.Response(status=502)
        if request.path.endswith(layer["digest"]):
            data = small.built.blobs[layer["digest"]]
            if len(small.asked_for(layer)) == 1:
                await (cut := web.StreamResponse()).prepare(request)
                await cut.write(data[:40])
                await received.wait()
                request.transport.close()
                return cut
            return None if has_ranges else web.Response(body=data)

    def progress(what, done, total):
        if what in layer["digest"]:
            loop.call_soon_threadsafe(received.set)

    small.interfere, received, loop = interfere, asyncio.Event(), asyncio.get_running_loop()
    assert await text_of(images, await images.pull(SMALL, progress=progress)) == b"hello"
    assert [request.headers.get("Range") for request in small.asked_for(layer)] == [None, "bytes=40-"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1] + b"x", "wrong digest"),
        (lambda data: data + b"x", "wrong size"),
        (lambda data: data[:-1], "wrong size"),
    ],
)
@pytest.mark.parametrize("part", ["config", "layer"])
async def test_a_changed_blob_is_never_stored(small, images, folder, part, change, message):
    digest = small.built.id if part == "config" else small.built.layers[0]["digest"]
    small.built.blobs[digest] = change(small.built.blobs[digest])
    with pytest.raises(ImageError, match=message):
        await images.pull(SMALL)
    assert await images.list() == []
    assert not (folder / "blobs/sha256" / digest[7:]).exists()


async def test_a_manifest_must_have_the_digest_that_was_asked_for(small, images):
    small.built.blobs[digest := digest_of(b"other")] = small.built.blobs[small.built.top["digest"]]
    with pytest.raises(ImageError, match="wrong digest"):
        await images.pull(f"registry.test/app@{digest}")


async def test_a_diff_id_is_checked_even_if_the_blob_is_stored(small, images):
    await images.pull(SMALL)
    small.built = app(diff_ids=[digest_of(b"a"), digest_of(b"b")])
    with pytest.raises(ImageError, match="wrong diff ID"):
        await images.pull("registry.test/liar")


async def test_a_layer_that_says_it_is_too_large_is_not_downloaded(small, images):
    built = small.built
    built.top = built.add_manifest(
        "manifest", config=built.config, layers=[{**x, "size": 1 << 40} for x in built.layers]
    )
    with pytest.raises(ImageError, match="limit of 32 GiB"):
        await images.pull(SMALL)
    assert small.asked_for(built.layers[0]) == []


async def test_pods_that_start_together_download_each_blob_once(small, images):
    assert len(set(await asyncio.gather(*(images.pull(SMALL) for _ in range(5))))) == 1
    assert [len(small.asked_for(blob)) for blob in (small.built.config, *small.built.layers)] == [1, 1, 1]


async def test_an_interrupted_pull_leaves_no_image_and_the_next_one_works(small, images, folder):
    reached = asyncio.Event()

    async def interfere(request):
        if request.path.endswith(small.built.layers[1]["digest"]) and not reached.is_set():
            await (response := web.StreamResponse()).prepare(request)
            await response.write(small.built.blobs[small.built.layers[1]["digest"]][:40])
            reached.set()
            await asyncio.Future()

    small.interfere = interfere
    pulling = asyncio.create_task(images.pull(SMALL))
    await reached.wait()
    pulling.cancel()
    await asyncio.wait([pulling])
    assert await images.find(SMALL) is None
    assert [path.name for path in folder.glob("leases/*/*")] == ["held"]
    assert await text_of(images, await images.pull(SMALL)) == b"hello"


async def test_a_full_disk_is_named_and_leaves_the_store_usable(small, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount("tmpfs", disk, "tmpfs", "size=512k")
    small.built = large = Built(tar_of(entry("noise", random.Random(0).randbytes(1 << 20))))
    async with Images(disk) as images:
        (zeros,) = await load(images, Built(tar_of(entry("zeros", bytes(1 << 20)))).oci_archive("zeros"))
        for step in (images.pull(SMALL), load(images, large.oci_archive()), images.unpack(zeros, ThreadHelper())):
            with pytest.raises(ImageError, match="No space left on device"):
                await step
        small.built = app()
        assert await text_of(images, await images.pull(SMALL)) == b"hello"
    with open(disk / "filler", "wb", buffering=0) as filler:
        filler.write(bytes(1 << 20))
    assert os.statvfs(disk).f_bavail == 0
    async with Images(disk) as images:
        assert [image.name for image in await images.remove(["zeros"])] == [zeros.name]
        await images.collect(ThreadHelper().remove_tree)
        assert await text_of(images, await images.find(SMALL)) == b"hello"
