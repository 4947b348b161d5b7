"""Checks the PEM text in signing requests and TLS Secrets. It is slow to import, so import it on first use."""

import base64
import re

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_der_private_key

_BLOCK = re.compile(rb"^-----BEGIN ([^\r\n]{0,100}?)-----[ \t\r]*\n((?:(?!-----).)*)-----END \1-----", re.M | re.S)


def _blocks(encoded: str | None) -> list[tuple[str, bytes]]:
    return [(label.decode(errors="replace"), body) for label, body in _BLOCK.findall(base64.b64decode(encoded or ""))]


def parse_request(encoded: str | None) -> x509.CertificateSigningRequest:
    """Raises ValueError."""
    blocks = _blocks(encoded)
    if not blocks or blocks[0][0] != "CERTIFICATE REQUEST":
        raise ValueError("PEM block type must be CERTIFICATE REQUEST")
    try:
        return x509.load_der_x509_csr(base64.b64decode(blocks[0][1]))
    except x509.InvalidVersion as error:
        raise ValueError(str(error)) from None


def request_problem(encoded: str | None) -> str | None:
    try:
        return None if parse_request(encoded).is_signature_valid else "x509: signature verification failure"
    except (ValueError, UnsupportedAlgorithm) as error:
        return str(error)


def certificate_problem(encoded: str) -> str | None:
    blocks = _blocks(encoded)
    for label, body in blocks:
        if label != "CERTIFICATE":
            return f'only CERTIFICATE PEM blocks are allowed, found "{label}"'
        if b":" in body:
            return "no PEM block headers are permitted"
        try:
            x509.load_der_x509_certificate(base64.b64decode(body))
        except (ValueError, x509.InvalidVersion) as error:
            return str(error)
    return None if blocks else "must contain at least one CERTIFICATE PEM block"


def common_name(request: x509.CertificateSigningRequest) -> str:
    return "".join(str(each.value) for each in request.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)[-1:])


def organizations_of(encoded: str | None) -> list[str]:
    """Of the request's subject. Raises ValueError."""
    return [
        str(each.value) for each in parse_request(encoded).subject.get_attributes_for_oid(x509.OID_ORGANIZATION_NAME)
    ]


def key_pair_problem(certificate: str | None, key: str | None) -> str | None:
    bodies = []
    for what, suffix, encoded in (("certificate", "CERTIFICATE", certificate), ("key", "PRIVATE KEY", key)):
        if not (blocks := _blocks(encoded)):
            return f"tls: failed to find any PEM data in {what} input"
        if not (fitting := [body for label, body in blocks if label.endswith(suffix)]):
            return f'tls: failed to find "{suffix}" PEM block in {what} input'
        bodies.append(fitting[0])
    try:
        public = x509.load_der_x509_certificate(base64.b64decode(bodies[0])).public_key()
    except (ValueError, x509.InvalidVersion, UnsupportedAlgorithm):
        return "x509: malformed certificate"
    try:
        # The key is only compared, never used, and validating a large one takes seconds.
        private = load_der_private_key(base64.b64decode(bodies[1]), None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return "tls: failed to parse private key"
    return None if private.public_key() == public else "tls: private key does not match public key"
