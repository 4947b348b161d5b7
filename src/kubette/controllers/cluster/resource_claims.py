"""Makes a pod's ResourceClaims from their templates, and frees a claim's devices once its pods are done."""

from __future__ import annotations

from kubette.api.errors import ApiError
from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    controller_of,
    controller_reference,
    finalizers_of,
    is_terminating,
    key_of,
    name_of,
    namespace_of,
    uid_of,
)
from kubette.api.pods import is_finished, node_name_of
from kubette.api.resource_claims import (
    FINALIZER,
    MAX_RESERVATIONS,
    POD_CLAIM_NAME,
    ClaimUnavailable,
    allocation_of,
    claim_keys,
    claim_name,
    claims_of,
    is_owned_by,
    is_reserved_for,
    reservations_of,
    reservations_with,
)
from kubette.api.resources import PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS
from kubette.api.types import (
    Pod,
    PodResourceClaim,
    ResourceClaim,
    ResourceClaimConsumerReference,
    ResourceClaimTemplate,
)
from kubette.client.workqueue import Retry, WorkQueue
from kubette.controllers.base import Context, Controller
from kubette.controllers.edits import delete_same, present, remove_finalizer

MAX_PREFIX = 57  # of a generated name, which leaves room for the random part


def claim_for(pod: Pod, entry_name: str, template: ResourceClaimTemplate) -> Obj:
    prefix = f"{name_of(pod)}-{entry_name}-"
    if len(prefix) > MAX_PREFIX:
        prefix = "-".join(part[: len(part) * MAX_PREFIX // len(prefix)] for part in (name_of(pod), entry_name))
    given = template["spec"].get("metadata", {})
    metadata = present(
        namespace=namespace_of(pod),
        generateName=prefix,
        labels=given.get("labels"),
        annotations={**given.get("annotations", {}), POD_CLAIM_NAME: entry_name},
        ownerReferences=[controller_reference(pod)],
    )
    kind = {"apiVersion": RESOURCE_CLAIMS.api_version, "kind": RESOURCE_CLAIMS.kind}
    return {**kind, "metadata": metadata, "spec": template["spec"]["spec"]}


def is_done(pod: Pod) -> bool:
    """None of its containers runs, or ever will."""
    return is_finished(pod) or (is_terminating(pod) and not node_name_of(pod))


def _by_pod_claim(claim: ResourceClaim) -> list[tuple[str, str]]:
    owner, entry_name = controller_of(claim), annotations_of(claim).get(POD_CLAIM_NAME)
    return [(owner["uid"], entry_name)] if owner and entry_name else []


def _by_pod(claim: ResourceClaim) -> list[str]:
    """The uids of its owner and of the pods that it is reserved for."""
    owner = controller_of(claim)
    return [each["uid"] for each in reservations_of(claim)] + ([owner["uid"]] if owner else [])


def _by_missing_template(pod: Pod) -> list[Key]:
    entries = pod["spec"].get("resourceClaims", ())
    return [(namespace_of(pod), each["resourceClaimTemplateName"]) for each in entries if claim_name(pod, each) is None]


class ResourceClaimController(Controller):
    """Its own queue holds claims, and a second one holds pods."""

    component = "resource_claim"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pod_queue: WorkQueue[Key] = WorkQueue(self.scope, "resource_claim_pods", self._reconcile_pod)
        self._made: dict[str, dict[str, str]] = {}  # by pod uid and entry: claims that the cache may not show yet
        self.pods, self.claims = self.informers[PODS], self.informers[RESOURCE_CLAIMS]
        self.watch(PODS, self._pod_changed)
        self.watch(RESOURCE_CLAIMS, self._claim_changed)
        self.templates = self.watch(RESOURCE_CLAIM_TEMPLATES, self._template_changed)

    async def start(self) -> None:
        await super().start()
        self._pod_queue.start()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or "resourceClaims" not in pod["spec"]:
            return
        if new is None or is_done(new):
            self._made.pop(uid_of(pod), None)
            for claim in self.claims.index(_by_pod)[uid_of(pod)]:
                self.queue.add(key_of(claim))
        elif old is None or node_name_of(old) != node_name_of(new) or set(claim_keys(old)) - set(claim_keys(new)):
            self._pod_queue.add(key_of(new))

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new:
            self.queue.add(key_of(new))
        if claim := new or old:
            for pod in self.pods.index(claim_keys)[key_of(claim)]:
                if new is None or (node_name_of(pod) and not is_reserved_for(new, pod)):
                    self._pod_queue.add(key_of(pod))

    def _template_changed(self, old: ResourceClaimTemplate | None, new: ResourceClaimTemplate | None) -> None:
        if new and old is None:
            for pod in self.pods.index(_by_missing_template)[key_of(new)]:
                self._pod_queue.add(key_of(pod))

    async def _reconcile_pod(self, key: Key) -> None:
        if (pod := self.pods.get(*key)) is None or is_terminating(pod) or is_done(pod):
            return
        names = {}
        for entry in pod["spec"].get("resourceClaims", ()):
            if "resourceClaimTemplateName" in entry:
                try:
                    names[entry["name"]] = await self._ensure_claim(pod, entry)
                except (ApiError, Retry) as error:
                    self.events.warning(
                        pod, "FailedResourceClaimCreation", f"PodResourceClaim {entry['name']}: {error}"
                    )
                    raise
        known = pod.get("status", {}).get("resourceClaimStatuses", ())
        if names.items() - {(each["name"], each.get("resourceClaimName", "")) for each in known}:
            statuses = [present(name=entry, resourceClaimName=name) for entry, name in names.items()]
            metadata = {"namespace": key[0], "name": key[1], "uid": uid_of(pod)}
            applied = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
            applied["status"] = {"resourceClaimStatuses": statuses}
            pod = await self.client.apply(PODS, applied, manager="ResourceClaimController", subresource="status")
        if node_name_of(pod):
            await self._reserve_for_bound_pod(pod)

    async def _ensure_claim(self, pod: Pod, entry: PodResourceClaim) -> str:
        """The name of the pod's claim for this entry, or "" if it needs none."""
        if (recorded := claim_name(pod, entry)) == "":
            return ""
        made = self._made.get(uid_of(pod), {}).get(entry["name"])
        for name in dict.fromkeys(filter(None, (recorded, made))):
            key = namespace_of(pod), name
            claim = self.claims.get(*key) or await self.client.find(RESOURCE_CLAIMS, *key)
            if claim and is_owned_by(claim, pod):
                return name
        # An earlier leader may have made the claim and stopped before it told the pod.
        for claim in self.claims.index(_by_pod_claim)[uid_of(pod), entry["name"]]:
            return name_of(claim)
        template_name = entry["resourceClaimTemplateName"]
        if (template := self.templates.get(namespace_of(pod), template_name)) is None:
            missing = f'resourceclaimtemplate.resource.k8s.io "{template_name}" not found'
            raise Retry(f'resource claim template "{template_name}": {missing}')
        try:
            claim = await self.client.create(RESOURCE_CLAIMS, claim_for(pod, entry["name"], template))
        except ApiError as error:
            raise Retry(f"create ResourceClaim : {error}") from error
        if (cached := self.pods.get(*key_of(pod))) and uid_of(cached) == uid_of(pod):
            self._made.setdefault(uid_of(pod), {})[entry["name"]] = name_of(claim)
        return name_of(claim)

    async def _reserve_for_bound_pod(self, pod: Pod) -> None:
        """For a pod that was created with a nodeName, and so passed no scheduler."""
        try:
            claims = claims_of(pod, self.claims.get)
        except ClaimUnavailable:
            return
        for claim in claims:
            has_room = allocation_of(claim) is not None and len(reservations_of(claim)) < MAX_RESERVATIONS
            if has_room and not is_reserved_for(claim, pod):
                status = {**claim["status"], "reservedFor": reservations_with(claim, pod)}
                await self.client.update_status(RESOURCE_CLAIMS, claim, status)

    async def reconcile(self, key: Key) -> None:
        if (claim := self.claims.get(*key)) is None:
            return
        reservations = reservations_of(claim)
        kept = [consumer for consumer in reservations if await self._is_needed_by(key[0], consumer)]
        # An unused claim keeps its devices until it loses its last user, since it may have been allocated in advance.
        if not kept and FINALIZER in finalizers_of(claim) and (reservations or is_terminating(claim)):
            if allocation_of(claim) is not None:
                claim = await self.client.update_status(RESOURCE_CLAIMS, claim, {})
            await remove_finalizer(self.client, RESOURCE_CLAIMS, claim, FINALIZER)
        elif len(kept) < len(reservations):
            await self.client.update_status(RESOURCE_CLAIMS, claim, {**claim["status"], "reservedFor": kept})
        if not kept and not is_terminating(claim) and self._has_outlived_its_pod(claim):
            await delete_same(self.client, RESOURCE_CLAIMS, claim)

    async def _is_needed_by(self, namespace: str, consumer: ResourceClaimConsumerReference) -> bool:
        if consumer.get("apiGroup") or consumer["resource"] != "pods":
            return True
        pod = self.pods.get(namespace, consumer["name"])
        if pod is None or uid_of(pod) != consumer["uid"]:  # the scheduler may know a pod that the cache does not
            pod = await self.client.find(PODS, namespace, consumer["name"])
        return pod is not None and uid_of(pod) == consumer["uid"] and not is_done(pod)

    def _has_outlived_its_pod(self, claim: ResourceClaim) -> bool:
        """The claims of a pod that is gone are left to the garbage collector."""
        owner = controller_of(claim)
        if owner is None or (owner["apiVersion"], owner["kind"]) != ("v1", "Pod"):
            return False
        pod = self.pods.get(namespace_of(claim), owner["name"])
        return pod is not None and uid_of(pod) == owner["uid"] and is_done(pod)
