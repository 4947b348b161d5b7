"""What the registry needs from the outside world. `cluster` fills these in."""

from collections.abc import Sequence
from typing import Protocol

from kubette.api.objects import Obj
from kubette.api.requests import User


class WebhookFailure(Exception):
    """The webhook gave no usable answer. The message says why."""


class WebhookCaller(Protocol):
    async def call(self, client_config: Obj, review: Obj, timeout: float) -> Obj:
        """POST the review to the url or service of a clientConfig, trusting its caBundle."""


class ServiceResolver(Protocol):
    def resolve(self, namespace: str, name: str, port: int) -> tuple[str, int] | None:
        """The local address that stands in for a Service's port. A Service's own address is never dialled."""


class Tokens(Protocol):
    def sign(self, claims: Obj) -> str:
        """A service-account token with these JWT claims."""

    def verify(self, token: str) -> Obj | None:
        """The claims of a token that we signed. Times, audiences and bound objects are for the caller to check."""

    def why_unverified(self, token: str) -> str:
        """For a token that `verify` refuses. Empty unless it claims to be a service account's of this cluster."""

    def static_user(self, token: str) -> User | None:
        """The user of a fixed bearer token, such as the admin's."""


API_AUDIENCES: Sequence[str] = ("https://kubernetes.default.svc",)
TOKEN_ISSUER = API_AUDIENCES[0]
LEGACY_ISSUER = "kubernetes/serviceaccount"
