"""Registries for tests in a namespace: Debian's docker-registry, and a small one that misbehaves on request."""

import base64
import contextlib
import datetime
import json
import re
import shutil
import ssl
import subprocess
import urllib.request

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.no_route import is_inside, unavailable

REMOTE = "192.0.2.1"
NAMES = ("registry-1.docker.io", "registry.test", "cdn.test")
HTPASSWD = "user:$2b$04$qwbDWmOegQ4kjVfAxJSbJOwJavzWs/Mr/pb7vNsxfH8AQZ8Z9gAf6"  # the password is "secret"
BASIC = "Basic " + base64.b64encode(b"user:secret").decode()


class Certificate:
    """One that signs itself, for all of NAMES."""

    def __init__(self, folder):
        self.key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(name, name, self.key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, [*NAMES, "localhost"])), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.der = base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()
        self.file, key_file = folder / "cert.pem", folder / "key.pem"
        self.file.write_bytes(certificate.public_bytes(pem))
        key_file.write_bytes(
            self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        self.files = {"certificate": str(self.file), "key": str(key_file)}
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.context.load_cert_chain(self.file, key_file)


@contextlib.contextmanager
def docker_registry(folder, address, tls=None, auth=None):
    """Those that are given one folder serve the same images."""
    assert is_inside(), "only for tests marked no_route"
    if not shutil.which("docker-registry"):
        unavailable("docker-registry is not installed")
    config = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": address, "tls": tls or {}},
        **({"auth": auth} if auth else {}),
    }
    (file := folder / f"{address}.json").write_text(json.dumps(config))
    with subprocess.Popen(["docker-registry", "serve", file], stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "listening on" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            yield
        finally:
            process.kill()


def push(address, repository, tag, built):
    def send(method, url, data, media_type="application/octet-stream"):
        with urllib.request.urlopen(
            urllib.request.Request(url, data, {"Content-Type": media_type}, method=method)
        ) as r:
            return r.headers["Location"]

    root = f"http://{address}/v2/{repository}"
    for digest, data in built.blobs.items():
        if data.startswith(b'{"schemaVersion"'):
            continue
        send("PUT", send("POST", f"{root}/blobs/uploads/", b"") + f"&digest={digest}", data)
    documents = [(digest, data) for digest, data in built.blobs.items() if data.startswith(b'{"schemaVersion"')]
    for name, data in [*documents, (tag, built.blobs[built.top["digest"]])]:
        send("PUT", f"{root}/manifests/{name}", data, json.loads(data)["mediaType"])


class SmallRegistry:
    """Serves one image under every name. `interfere(request)` may answer first."""

    def __init__(self, built):
        self.built, self.requests = built, []

    async def interfere(self, request):
        return None

    async def handle(self, request):
        self.requests.append(request)
        if (answer := await self.interfere(request)) is not None:
            return answer
        data = self.built.blobs.get(name if ":" in (name := request.path.split("/")[-1]) else self.built.top["digest"])
        if data is None:
            return web.Response(status=404)
        if start := re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", "")):
            return web.Response(status=206, body=data[int(start[1]) :])
        return web.Response(body=data)

    def asked_for(self, descriptor):
        return [request for request in self.requests if request.path.endswith(descriptor["digest"])]


@contextlib.asynccontextmanager
async def serving(handler, host, port, tls=None):
    assert is_inside(), "only for tests marked no_route"
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def secret_for(key, password="secret", username="user"):
    config = {"auths": {key: {"username": username, "password": password}}}
    data = {".dockerconfigjson": base64.b64encode(json.dumps(config).encode()).decode()}
    return {"type": "kubernetes.io/dockerconfigjson", "data": data}
