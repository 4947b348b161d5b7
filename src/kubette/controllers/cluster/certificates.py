"""CertificateSigningRequests: approves those of kubelets, signs approved ones, and deletes old ones."""

from __future__ import annotations

import base64

from kubette.api.client import review
from kubette.api.objects import Key, Obj, condition_of, dig, has_condition
from kubette.api.resources import CERTIFICATE_SIGNING_REQUESTS as REQUESTS
from kubette.api.resources import SUBJECT_ACCESS_REVIEWS
from kubette.api.times import parse_time, timestamp
from kubette.api.types import CertificateSigningRequest, CertificateSigningRequestSpec
from kubette.controllers.base import CannotStart, Context, Controller
from kubette.controllers.edits import delete_seen

CLIENT, KUBELET_CLIENT = "kubernetes.io/kube-apiserver-client", "kubernetes.io/kube-apiserver-client-kubelet"
KUBELET_SERVING = "kubernetes.io/kubelet-serving"
SIGNERS = CLIENT, KUBELET_CLIENT, KUBELET_SERVING
DECIDED_SECONDS, PENDING_SECONDS = 3600, 24 * 3600  # for how long a request is kept


def _with_condition(request: CertificateSigningRequest, kind: str, reason: str, message: str, now: float) -> Obj:
    condition = {"type": kind, "status": "True", "reason": reason, "message": message, "lastUpdateTime": timestamp(now)}
    status = request.get("status", {})
    return {**request, "status": {**status, "conditions": [*status.get("conditions", ()), condition]}}


class CSRApprovingController(Controller):
    component = "certificate-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.requests = self.watch(REQUESTS, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        request = self.requests.get(*key)
        if request is None or request["spec"]["signerName"] != KUBELET_CLIENT:
            return
        if any(condition_of(request, kind) for kind in ("Approved", "Denied", "Failed")):
            return
        from kubette.controllers.cluster import signing  # cryptography is slow to import
        from kubette.formats.pem import common_name

        try:
            name = common_name(signing.checked_request(request["spec"], node=True, serving=False))
        except ValueError:
            return
        is_renewal = name == request["spec"].get("username")
        for subresource in ("selfnodeclient", "nodeclient") if is_renewal else ("nodeclient",):
            if await self._is_allowed(request["spec"], subresource):
                message = f"Approved, since the requester may create certificatesigningrequests/{subresource}."
                approved = _with_condition(request, "Approved", "AutoApproved", message, self.scope.now())
                await self.client.update(REQUESTS, approved, subresource="approval")
                return

    async def _is_allowed(self, spec: CertificateSigningRequestSpec, subresource: str) -> bool:
        attributes = {
            "group": REQUESTS.group,
            "resource": REQUESTS.plural,
            "verb": "create",
            "subresource": subresource,
        }
        requester = {key: value for key, value in spec.items() if key in ("uid", "groups", "extra")}
        asked = {"user": spec.get("username", ""), **requester, "resourceAttributes": attributes}
        return bool((await review(self.client, SUBJECT_ACCESS_REVIEWS, asked)).get("allowed"))


class CSRSigningController(Controller):
    component = "csrsigning-controller"

    def __init__(self, context: Context) -> None:
        if context.settings.root_ca is None or context.settings.ca_key is None:
            raise CannotStart("no CA to sign with was given")
        self._certificate, self._key = context.settings.root_ca, context.settings.ca_key
        super().__init__(context)
        self.requests = self.watch(REQUESTS, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        request = self.requests.get(*key)
        if request is None or (signer := request["spec"]["signerName"]) not in SIGNERS:
            return
        refused = condition_of(request, "Denied") or condition_of(request, "Failed")
        if refused or dig(request, "status", "certificate") or not has_condition(request, "Approved"):
            return
        from kubette.controllers.cluster import signing  # cryptography is slow to import

        try:
            parsed = signing.checked_request(request["spec"], node=signer != CLIENT, serving=signer == KUBELET_SERVING)
        except ValueError as error:
            failed = _with_condition(request, "Failed", "SignerValidationFailure", str(error), self.scope.now())
            await self.client.update(REQUESTS, failed, subresource="status")
            return
        certificate = base64.b64encode(signing.sign(parsed, request["spec"], self._certificate(), self._key())).decode()
        await self.client.update_status(REQUESTS, request, {**request["status"], "certificate": certificate})


class CSRCleanerController(Controller):
    """Every kubelet makes a request each time it renews its certificate, so they would pile up."""

    component = "csrcleaner-controller"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.requests = self.watch(REQUESTS, self.enqueue)

    async def reconcile(self, key: Key) -> None:
        self.queue.cancel_later(key)
        if (request := self.requests.get(*key)) is None:
            return
        if (left := _kept_until(request) - self.scope.now()) > 0:
            self.queue.add_after(key, left)
        else:
            await delete_seen(self.client, REQUESTS, request)


def _kept_until(request: CertificateSigningRequest) -> float:
    created = request["metadata"]["creationTimestamp"]
    issued = condition_of(request, "Approved") if dig(request, "status", "certificate") else None
    if outcome := condition_of(request, "Denied") or condition_of(request, "Failed") or issued:
        return parse_time(outcome.get("lastUpdateTime") or created) + DECIDED_SECONDS
    return parse_time(created) + PENDING_SECONDS
