"""The API server's TLS context."""

import functools
import ssl

from kubette.client.tls import load_identity
from kubette.server.auth.credentials import KeyPair, issue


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
