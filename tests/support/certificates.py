"""Requests for certificates."""

import base64

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def signing_request(signer, subject, usages=("client auth", "digital signature"), *, key=None, name="asked"):
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    signed = builder.sign(key or ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    spec = {
        "signerName": signer,
        "usages": list(usages),
        "request": base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode(),
        "expirationSeconds": 3600,
    }
    header = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    return {**header, "metadata": {"name": name}, "spec": spec}
