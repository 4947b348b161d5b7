"""Checks and signs certificate requests. Certificates are valid in real time, since TLS knows no other."""

from __future__ import annotations

import base64
from datetime import UTC, datetime, timedelta
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kubette.api.types import CertificateSigningRequestSpec
from kubette.formats.pem import common_name

MAX_SECONDS, BACKDATE = 365 * 86400, timedelta(minutes=5)


def _alternative_names(request: x509.CertificateSigningRequest) -> list[x509.GeneralName]:
    return [
        name
        for each in request.extensions
        if isinstance(each.value, x509.SubjectAlternativeName)
        for name in each.value
    ]


def checked_request(
    spec: CertificateSigningRequestSpec, *, node: bool, serving: bool
) -> x509.CertificateSigningRequest:
    """Raises ValueError if the signer may not issue what is asked for."""
    request = x509.load_pem_x509_csr(base64.b64decode(spec["request"]))
    usages, purpose = spec.get("usages", ()), "server auth" if serving else "client auth"
    for usage in usages:
        if usage not in ("digital signature", "key encipherment", purpose):
            raise ValueError(f"invalid usage for {'serving' if serving else 'client'} certificate: {usage}")
    if purpose not in usages:
        raise ValueError(f"missing required usage: {purpose}")
    if node:
        organizations = request.subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)
        if [each.value for each in organizations] != ["system:nodes"]:
            raise ValueError("subject organization is not system:nodes")
        if not common_name(request).startswith("system:node:"):
            raise ValueError("subject common name does not begin with system:node:")
        names = _alternative_names(request)
        if bool(names) != serving or not all(isinstance(name, x509.DNSName | x509.IPAddress) for name in names):
            raise ValueError("DNS or IP subjectAltName is required" if serving else "subjectAltNames are not allowed")
    return request


def load_ca(certificate: str, key: str) -> tuple[x509.Certificate, CertificateIssuerPrivateKeyTypes]:
    """From PEM. Raises ValueError, or TypeError for an encrypted key."""
    ca = x509.load_pem_x509_certificate(certificate.encode())
    private = serialization.load_pem_private_key(key.encode(), None)
    if private.public_key() != ca.public_key():
        raise ValueError("it is not the key of the root CA")
    return ca, cast(CertificateIssuerPrivateKeyTypes, private)


def sign(
    request: x509.CertificateSigningRequest, spec: CertificateSigningRequestSpec, ca_certificate: str, ca_key: str
) -> bytes:
    """The certificate, as PEM."""
    ca, key = load_ca(ca_certificate, ca_key)
    usages, now = spec["usages"], datetime.now(UTC)
    expiry = now + timedelta(seconds=min(spec.get("expirationSeconds", MAX_SECONDS), MAX_SECONDS))
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if "server auth" in usages else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = (
        x509.CertificateBuilder(ca.subject, request.subject, request.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(min(expiry, ca.not_valid_after_utc))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
    )
    signs, enciphers = "digital signature" in usages, "key encipherment" in usages
    if signs or enciphers:
        builder = builder.add_extension(x509.KeyUsage(signs, False, enciphers, *[False] * 6), critical=True)
    if names := _alternative_names(request):
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
