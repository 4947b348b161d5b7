"""Approving or signing a request takes a permission on its signer, beyond the one on the subresource."""

from kubette.api.errors import quote
from kubette.api.requests import MASTERS, Request
from kubette.registry.admission import Attributes, Plugin
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.reader import Reader

_REQUESTS = "certificatesigningrequests.certificates.k8s.io"
_CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"


class _SignerPlugin(Plugin):
    operations = ("UPDATE",)

    def __init__(self, reader: Reader, authorizer: Authorizer) -> None:
        super().__init__(reader)
        self._authorizer = authorizer

    def _require_signer(self, attributes: Attributes, verb: str) -> None:
        signer, user = attributes.old["spec"]["signerName"], attributes.request.user
        for name in (signer, f"{signer.partition('/')[0]}/*"):
            request = Request(verb, "certificates.k8s.io", "*", "signers", name=name, user=user)
            if self._authorizer.decide(request).allowed:
                return
        raise attributes.forbidden(f"user not permitted to {verb} requests with signerName {quote(signer)}")


class CertificateApproval(_SignerPlugin):
    targets = (f"{_REQUESTS}/approval",)

    async def validate(self, attributes: Attributes) -> None:
        self._require_signer(attributes, "approve")


class CertificateSigning(_SignerPlugin):
    targets = (f"{_REQUESTS}/status",)

    async def validate(self, attributes: Attributes) -> None:
        if attributes.object["status"] != attributes.old["status"]:
            self._require_signer(attributes, "sign")


class CertificateSubjectRestriction(Plugin):
    """Refuses a client certificate for system:masters, since RBAC cannot limit or revoke one."""

    targets = (_REQUESTS,)

    async def validate(self, attributes: Attributes) -> None:
        from kubette.formats import pem

        spec = attributes.object["spec"]
        if spec["signerName"] != _CLIENT_SIGNER:
            return
        try:
            groups = pem.organizations_of(spec["request"])
        except ValueError as error:
            raise attributes.forbidden(f"failed to parse CSR: {error}") from None
        if MASTERS in groups:
            raise attributes.forbidden(f"use of {_CLIENT_SIGNER} signer with {MASTERS} group is not allowed")
