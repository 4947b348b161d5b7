"""Approving or signing a request takes a permission on its signer, beyond the one on the subresource."""

from kubette.api.errors import quote
from kubette.api.requests import MASTERS, Request
from kubette.registry.admission import Attributes, Plugin

_REQUESTS = "certificatesigningrequests.certificates.k8s.io"
_CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"


class CertificateApproval(Plugin):
    targets = (f"{_REQUESTS}/approval",)
    operations = ("UPDATE",)

    async def validate(self, attempt: Attributes) -> None:
        _require_signer(attempt, "approve")


class CertificateSigning(Plugin):
    targets = (f"{_REQUESTS}/status",)
    operations = ("UPDATE",)

    async def validate(self, attempt: Attributes) -> None:
        if attempt.object["status"] != attempt.old["status"]:
            _require_signer(attempt, "sign")


class CertificateSubjectRestriction(Plugin):
    """No authorizer could ever take the rights of such a certificate away."""

    targets = (_REQUESTS,)

    async def validate(self, attempt: Attributes) -> None:
        from kubette.kinds import pem

        spec = attempt.object["spec"]
        if spec["signerName"] != _CLIENT_SIGNER:
            return
        try:
            groups = pem.organizations_of(spec["request"])
        except ValueError as error:
            raise attempt.forbidden(f"failed to parse CSR: {error}") from None
        if MASTERS in groups:
            raise attempt.forbidden(f"use of {_CLIENT_SIGNER} signer with {MASTERS} group is not allowed")


def _require_signer(attempt: Attributes, verb: str) -> None:
    signer, user = attempt.old["spec"]["signerName"], attempt.call.request.user
    for name in (signer, f"{signer.partition('/')[0]}/*"):
        request = Request(verb, "certificates.k8s.io", "*", "signers", name=name, user=user)
        if attempt.call.registry.authorizer.decide(request).allowed:
            return
    raise attempt.forbidden(f"user not permitted to {verb} requests with signerName {quote(signer)}")
