"""Service-account tokens: JSON Web Tokens signed with the cluster's key."""

import base64
import functools
import hashlib
import hmac
from typing import Any

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from kubette.api.interfaces import LEGACY_ISSUER, TOKEN_ISSUER
from kubette.api.objects import Obj
from kubette.api.requests import ADMIN, User
from kubette.server.auth.credentials import Credentials, load_key

ALGORITHM = "ES256"
_UNCHECKED_CLAIMS = ("exp", "nbf", "iat", "aud", "iss", "sub", "jti")


class TokenSigner:
    def __init__(self, credentials: Credentials) -> None:
        self._key, self._admin_token = credentials.signing_key, credentials.admin_token.encode()

    def sign(self, claims: Obj) -> str:
        import jwt

        headers = {"kid": public_jwk(self._key)["kid"], "typ": None}
        return jwt.encode(dict(claims), load_key(self._key), ALGORITHM, headers)

    def verify(self, token: str) -> Obj | None:
        return _verified(self._key, token) if _is_compact(token) else None

    def why_unverified(self, token: str) -> str:
        import jwt

        if not _is_compact(token):
            return ""
        try:
            parts = jwt.decode_complete(token.rpartition(".")[0] + ".", options={"verify_signature": False})
        except jwt.InvalidTokenError:
            return ""
        if parts["payload"].get("iss") not in (TOKEN_ISSUER, LEGACY_ISSUER):
            return ""
        if parts["header"].get("kid") not in (None, "", public_jwk(self._key)["kid"]):
            return "invalid signature, no keys found"
        return "go-jose/go-jose: error in cryptographic primitive"

    def static_user(self, token: str) -> User | None:
        return ADMIN if hmac.compare_digest(token.encode(errors="replace"), self._admin_token) else None


def _is_compact(token: str) -> bool:
    return token.count(".") == 2 and token.isascii() and "=" not in token


@functools.lru_cache(maxsize=1024)  # checking a signature costs as much as the rest of a request
def _verified(key: str, token: str) -> Obj | None:
    import jwt

    options: Any = {f"verify_{claim}": False for claim in _UNCHECKED_CLAIMS}
    try:
        return jwt.decode(token, load_key(key).public_key(), [ALGORITHM], options)
    except jwt.InvalidTokenError:
        return None


@functools.lru_cache(maxsize=16)
def public_jwk(key: str) -> dict[str, str]:
    public = load_key(key).public_key()
    point = public.public_numbers()
    return {
        "use": "sig",
        "kty": "EC",
        "kid": _unpadded(hashlib.sha256(public.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()),
        "crv": "P-256",
        "alg": ALGORITHM,
        "x": _unpadded(point.x.to_bytes(32)),
        "y": _unpadded(point.y.to_bytes(32)),
    }


def _unpadded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
