"""What the server says of itself: its version, and the keys that verify its tokens."""

import platform
import sys

from kubette.api.interfaces import TOKEN_ISSUER
from kubette.api.schema_data import KUBERNETES_VERSION
from kubette.api.version import VERSION
from kubette.server.auth.tokens import ALGORITHM, public_jwk
from kubette.server.wire.encoding import encode, pretty
from kubette.server.wire.exchange import Document

OPENID_PATH, JWKS_PATH = "/.well-known/openid-configuration", "/openid/v1/jwks"
_CACHEABLE = {"Cache-Control": "public, max-age=3600"}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def version() -> Document:
    """Clients insist on every field. Those about Go's build describe this one instead."""
    major, minor, _ = KUBERNETES_VERSION.removeprefix("v").split(".")
    machine = platform.machine().lower()
    info = {
        "major": major,
        "minor": minor,
        "emulationMajor": major,
        "emulationMinor": minor,
        "minCompatibilityMajor": major,
        "minCompatibilityMinor": str(int(minor) - 1),
        "gitVersion": KUBERNETES_VERSION,
        "gitCommit": f"kubette-{VERSION}",
        "gitTreeState": "clean",
        "buildDate": "1970-01-01T00:00:00Z",
        "goVersion": f"python{platform.python_version()}",
        "compiler": sys.implementation.name,
        "platform": f"{sys.platform}/{_ARCHITECTURES.get(machine, machine)}",
    }
    return Document(pretty(encode(info)))


def openid_configuration(url: str) -> Document:
    configuration = {
        "issuer": TOKEN_ISSUER,
        "jwks_uri": url + JWKS_PATH,
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": [ALGORITHM],
    }
    return Document(encode(configuration), headers=_CACHEABLE)


def key_set(signing_key: str) -> Document:
    return Document(encode({"keys": [public_jwk(signing_key)]}), "application/jwk-set+json", _CACHEABLE)
