"""What is fixed for each ordinal of a StatefulSet: its pod's name, its PVCs, and who owns those."""

from __future__ import annotations

from collections.abc import Sequence

from kubette.api.objects import (
    Obj,
    controller_of,
    controller_reference,
    dig,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
    with_metadata,
)
from kubette.api.types import OwnerReference, PersistentVolumeClaim, Pod, PodTemplateSpec, StatefulSet, Volume
from kubette.controllers.edits import present
from kubette.controllers.workloads.history import REVISION_LABEL
from kubette.controllers.workloads.pods import pod_from

POD_NAME_LABEL, POD_INDEX_LABEL = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"


def ordinals_of(owner: StatefulSet) -> range:
    start = dig(owner, "spec", "ordinals", "start") or 0
    return range(start, start + owner["spec"].get("replicas", 1))


def ordinal_of(owner: StatefulSet, pod_name: str) -> int:
    """-1 if the pod's name is not one of this set's."""
    parent, _, digits = pod_name.rpartition("-")
    return int(digits) if parent == name_of(owner) and digits.isdigit() and str(int(digits)) == digits else -1


def pod_name(owner: StatefulSet, ordinal: int) -> str:
    return f"{name_of(owner)}-{ordinal}"


def identity_labels(owner: StatefulSet, ordinal: int) -> dict[str, str]:
    return {POD_NAME_LABEL: pod_name(owner, ordinal), POD_INDEX_LABEL: str(ordinal)}


def has_identity(pod: Pod) -> bool:
    return labels_of(pod).get(POD_NAME_LABEL) == name_of(pod)


def pvc_templates(owner: StatefulSet, ordinal: int) -> dict[str, PersistentVolumeClaim]:
    """By the name of the PVC that each gives this ordinal."""
    templates = owner["spec"].get("volumeClaimTemplates", ())
    return {f"{name_of(template)}-{pod_name(owner, ordinal)}": template for template in templates}


def new_pod(owner: StatefulSet, ordinal: int, revision_name: str, template: PodTemplateSpec) -> Obj:
    name = pod_name(owner, ordinal)
    pvc_names = {name_of(each): pvc for pvc, each in pvc_templates(owner, ordinal).items()}
    volumes: list[Volume] = [
        {"name": volume, "persistentVolumeClaim": {"claimName": pvc}} for volume, pvc in pvc_names.items()
    ]
    volumes += [volume for volume in template["spec"].get("volumes", ()) if volume["name"] not in pvc_names]
    spec = present(hostname=name, subdomain=owner["spec"].get("serviceName"), volumes=volumes)
    labels = identity_labels(owner, ordinal) | {REVISION_LABEL: revision_name}
    return pod_from(owner, template, labels=labels, spec=spec, name=name)


def new_pvc(owner: StatefulSet, name: str, template: PersistentVolumeClaim) -> Obj:
    given = template["metadata"]
    metadata = present(
        name=name,
        namespace=namespace_of(owner),
        labels={**labels_of(template), **owner["spec"]["selector"].get("matchLabels", {})},
        annotations=given.get("annotations"),
        finalizers=given.get("finalizers"),
        ownerReferences=[
            *given.get("ownerReferences", ()),
            *([controller_reference(owner)] if deletes_pvcs(owner, "whenDeleted") else ()),
        ],
    )
    return {"kind": "PersistentVolumeClaim", "apiVersion": "v1", "metadata": metadata, "spec": template["spec"]}


def deletes_pvcs(owner: StatefulSet, occasion: str) -> bool:
    return bool(dig(owner, "spec", "persistentVolumeClaimRetentionPolicy", occasion) == "Delete")


def _names(reference: OwnerReference, obj: Obj) -> bool:
    return (reference["kind"], reference["name"]) == (obj["kind"], name_of(obj))


def has_other_controller(pvc: PersistentVolumeClaim, owner: StatefulSet, pod: Pod) -> bool:
    controller = controller_of(pvc)
    return controller is not None and not _names(controller, owner) and not _names(controller, pod)


def pvc_owners(pvc: PersistentVolumeClaim, owner: StatefulSet, pod: Pod) -> list[OwnerReference]:
    """The references that make the garbage collector carry out the retention policy."""
    references: Sequence[OwnerReference] = pvc["metadata"].get("ownerReferences", ())
    if any(_names(each, obj) and each["uid"] != uid_of(obj) for each in references for obj in (owner, pod)):
        return list(references)  # it belongs to a predecessor, and is about to be collected
    others = [each for each in references if not _names(each, owner) and not _names(each, pod)]
    if has_other_controller(pvc, owner, pod):
        return others
    if deletes_pvcs(owner, "whenScaled") and ordinal_of(owner, name_of(pod)) not in ordinals_of(owner):
        return [*others, controller_reference(pod)]
    return [*others, controller_reference(owner)] if deletes_pvcs(owner, "whenDeleted") else others


def is_owned_by_earlier_pod(pvc: PersistentVolumeClaim, owner: StatefulSet, ordinal: int) -> bool:
    """Whether the PVC is to go with an earlier pod of this ordinal, so that a new pod must not take it."""
    references: Sequence[OwnerReference] = pvc["metadata"].get("ownerReferences", ())
    return any((each["kind"], each["name"]) == ("Pod", pod_name(owner, ordinal)) for each in references)


def with_owners(pvc: PersistentVolumeClaim, owner: StatefulSet, pod: Pod) -> PersistentVolumeClaim:
    """The same object if it has the right owners already."""
    owners = pvc_owners(pvc, owner, pod)
    if owners == list(pvc["metadata"].get("ownerReferences", ())):
        return pvc
    return with_metadata(pvc, ownerReferences=owners or None)
