"""A cluster's secrets, the certificates that its CA issues, and the TLS context that serves one."""

from __future__ import annotations

import functools
import hmac
import ipaddress
import secrets
import ssl
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubette.client.tls import load_identity
from kubette.telemetry.masking import TOKEN_PREFIX

LIFETIME = timedelta(days=3650)
Key = ec.EllipticCurvePrivateKey


class Credentials(msgspec.Struct, frozen=True):
    """All but the token are PEM."""

    ca_certificate: str
    ca_key: str
    signing_key: str  # for service-account tokens
    admin_token: str

    def __repr__(self) -> str:
        return "Credentials(...)"

    @property
    def ca(self) -> KeyPair:
        return KeyPair(self.ca_certificate, self.ca_key)


class KeyPair(msgspec.Struct, frozen=True):
    certificate: str
    key: str


def new_credentials() -> Credentials:
    """The clusters of one process share their keys, and with them one TLS context. Each has its own token."""
    ca = _process_ca()
    return Credentials(ca.certificate, ca.key, _process_signing_key(), TOKEN_PREFIX + secrets.token_urlsafe(32))


@functools.cache
def _process_ca() -> KeyPair:
    return _ca("kubette-ca", _new_key())


@functools.lru_cache(maxsize=16)
def front_proxy_ca(ca_key: str) -> KeyPair:
    """Extension API servers trust it to say who a user is, so it must not be the one that signs users' certificates.

    Its key is derived, so that every server of a cluster has the same without storing it.
    """
    digest = hmac.digest(ca_key.encode(), b"front proxy", "sha256")
    return _ca("front-proxy-ca", ec.derive_private_key(int.from_bytes(digest) >> 1, ec.SECP256R1()))


def _ca(common_name: str, key: Key) -> KeyPair:
    name = _subject(common_name)
    return _signed(_builder(name, key, is_ca=True).issuer_name(name), key, key)


def issue(ca: KeyPair, common_name: str, *, groups: Sequence[str] = (), hosts: Sequence[str] = ()) -> KeyPair:
    """A server's certificate if it has `hosts`, and otherwise a client's."""
    key, signer = _new_key(), load_key(ca.key)
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = (
        _builder(_subject(common_name, groups), key, is_ca=False)
        .issuer_name(x509.load_pem_x509_certificate(ca.certificate.encode()).subject)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
    return _signed(builder, key, signer)


@functools.lru_cache(maxsize=16)
def load_key(pem: str) -> Key:
    key = serialization.load_pem_private_key(pem.encode(), None)
    if not isinstance(key, Key):
        raise ValueError("the key is not an elliptic-curve key")
    return key


@functools.cache
def _process_signing_key() -> str:
    return _key_pem(_new_key())


def _new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def _key_pem(key: Key) -> str:
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, layout, serialization.NoEncryption()).decode()


def _subject(common_name: str, groups: Iterable[str] = ()) -> x509.Name:
    organizations = (x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups)
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _builder(subject: x509.Name, key: Key, *, is_ca: bool) -> x509.CertificateBuilder:
    """With the extensions that strict verification, Python's default since 3.13, insists on."""
    now = datetime.now(UTC)  # peers judge a certificate by real time, whatever the cluster's clock says
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _signed(builder: x509.CertificateBuilder, key: Key, signer: Key) -> KeyPair:
    certificate = builder.sign(signer, hashes.SHA256())
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM).decode(), _key_pem(key))


@functools.lru_cache(maxsize=16)
def server_context(ca: KeyPair, hosts: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    context.num_tickets = 0  # Kubernetes clients do not resume sessions
    context.verify_mode = ssl.CERT_OPTIONAL
    context.load_verify_locations(cadata=ca.certificate)
    pair = issue(ca, "kube-apiserver", hosts=hosts)
    load_identity(context, pair.certificate + pair.key)
    return context
