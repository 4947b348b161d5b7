"""TLS contexts from PEM text."""

import functools
import ssl
import tempfile
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# aiohttp reports a new connection as a whole. This tells where its dial ends and its handshake begins.
on_handshake: ContextVar[Callable[[], None] | None] = ContextVar("on_handshake", default=None)


class _ClientContext(ssl.SSLContext):
    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if observer := on_handshake.get():
            observer()
        return super().wrap_bio(*args, **kwargs)


@functools.lru_cache(maxsize=64)
def client_context(ca: str = "", identity: str = "", *, insecure: bool = False) -> ssl.SSLContext:
    """Trusts `ca`, or without one the system's. `identity` is a certificate and its key. Raises ValueError."""
    context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False  # Go accepts only subject alternative names
    try:
        if insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif ca:
            context.load_verify_locations(cadata=ca.encode("ascii", "ignore").decode())
            # Go trusts any certificate of a bundle, even one that is not a root.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise ValueError("unable to load root certificates: unable to parse bytes as PEM block") from None
    if identity:
        load_identity(context, identity)
    return context


def load_identity(context: ssl.SSLContext, identity: str) -> None:
    # `ssl` reads a key only from a file. This one is the user's alone, and gone at once.
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
        file.write(identity)
        file.flush()
        try:
            context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise ValueError("the certificate and the key are not a matching pair in unencrypted PEM") from None
