"""The TLS socket on which an agent serves the kubelet's API."""

from __future__ import annotations

import ssl
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubette.client.tls import load_identity
from kubette.node.kubelet.server.api import KubeletApi
from kubette.streaming.connection import bind
from kubette.streaming.kubelet_api import REGISTRATION_VERSION, SERVER_NAME, Registration, fingerprint


class Endpoint:
    def __init__(self, host: str, port: int, client_ca: str) -> None:
        """Takes the port at once. With no CA it accepts no client certificate. Raises `InputError`."""
        self._certificate, self._context = serving_tls(client_ca)
        self._socket = bind(host, port)
        self.port: int = self._socket.getsockname()[1]

    def registration(self, address: str, cluster_ca: str) -> str:
        """What tells kubette's API server where to dial, and which certificate to expect."""
        where = Registration(REGISTRATION_VERSION, address, self.port, self._certificate, fingerprint(cluster_ca))
        return msgspec.json.encode(where).decode()

    async def serve(self, api: KubeletApi) -> None:
        """Returns at once, and serves until the agent stops."""
        await api.connections().accept_from(self._socket, self._context)

    def close(self) -> None:
        """Only for one that is not served."""
        self._socket.close()


def serving_tls(client_ca: str) -> tuple[str, ssl.SSLContext]:
    """A new certificate, and the context that serves it."""
    certificate, key = _self_signed()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    load_identity(context, certificate + key)
    if client_ca:
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=client_ca.encode("ascii", "ignore").decode())
    return certificate, context


def _self_signed() -> tuple[str, str]:
    """A certificate and its key, which never leaves this process."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)  # peers judge by real time
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    validity = now - timedelta(days=1), now + timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *validity)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
    pem = serialization.Encoding.PEM
    key_text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(), key_text.decode()
