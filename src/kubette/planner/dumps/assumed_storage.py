"""The claims, volumes and classes that a dump's pods rely on and the dump lacks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from kubette.api.objects import (
    Key,
    Obj,
    annotations_of,
    dig,
    key_of,
    key_text,
    labels_of,
    name_of,
    namespace_of,
    with_value,
)
from kubette.api.pods import HOSTNAME_LABEL, ZONE_LABEL, node_name_of
from kubette.api.resources import NODES, PODS, STORAGE_CLASSES
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.api.volumes import BIND_COMPLETED, SELECTED_NODE, by_claim_ref, storage_class_of
from kubette.client.events import reference_to
from kubette.controllers.storage.matching import PROVISIONER
from kubette.controllers.storage.provisioner import DEFAULT_CLASS
from kubette.planner.dumps.dump import Dump, template_of

# Provisioners whose volumes are on one node's own disks.
_LOCAL = re.compile(r"local|hostpath|host-path|lvm|zfs\.csi|directpv|rawfile|no-provisioner")
_ANY_SIZE = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}


def complete(dump: Dump, users: Sequence[Obj], incoming: Sequence[Obj]) -> None:
    arriving = {key_of(obj): obj for obj in incoming if obj["kind"] == CLAIMS.kind}
    lists_claims = dump.has_listed(CLAIMS)
    reserved = {key: volume for volume in dump.all(VOLUMES) for key in by_claim_ref(volume)}
    for user in users:
        for key in claims_named_by(user):
            must_exist = not lists_claims or (user["kind"] == "Pod" and node_name_of(user))
            if must_exist and key not in dump[CLAIMS] and key not in arriving:
                _assume_claim(dump, key, reserved.get(key))
    used_on = {key: node_name_of(pod) for pod in dump.all(PODS) for key in claims_named_by(pod)} if dump[CLAIMS] else {}
    for claim in dump.all(CLAIMS):
        if claim["spec"].get("volumeName") and claim["status"].get("phase", "Bound") == "Bound":
            _complete_binding(dump, claim, used_on.get(key_of(claim), ""))
    if not dump.has_listed(STORAGE_CLASSES) and not any(obj["kind"] == STORAGE_CLASSES.kind for obj in incoming):
        unbound = [claim for claim in (*dump.all(CLAIMS), *arriving.values()) if not claim["spec"].get("volumeName")]
        _assume_classes(dump, [*unbound, *(template for user in users for template in claim_templates(user))])


def claims_named_by(user: Obj) -> Iterator[Key]:
    for volume in template_of(user)["spec"].get("volumes", ()):
        if name := dig(volume, "persistentVolumeClaim", "claimName"):
            yield namespace_of(user), name


def claim_templates(user: Obj) -> Iterator[Obj]:
    """Of the claims that each new pod gets for itself."""
    yield from user["spec"].get("volumeClaimTemplates", ())
    for volume in template_of(user)["spec"].get("volumes", ()):
        if "ephemeral" in volume and (template := volume["ephemeral"].get("volumeClaimTemplate")):
            yield template


def _assume_claim(dump: Dump, key: Key, volume: Obj | None) -> None:
    uid = dig(volume, "spec", "claimRef", "uid")
    spec = {**_ANY_SIZE, "volumeName": name_of(volume) if volume else f"assumed.{key[0]}.{key[1]}"}
    dump.assume(CLAIMS, key, {"uid": uid} if uid else None, spec=spec, status={"phase": "Bound"})
    dump.notes.add("Assumed bound claims that the dump lacks", key_text(key))


def topology_labels(dump: Dump, classes: Iterable[Obj]) -> dict[str, str]:
    """For each provisioner, the node label whose value bounds the reach of a new volume."""
    drivers = {name_of(each): each["provisioner"] for each in classes}
    labels = {driver: HOSTNAME_LABEL if _LOCAL.search(driver) else ZONE_LABEL for driver in drivers.values()}
    for volume in dump.all(VOLUMES):  # its earlier volumes know better than its name
        driver = drivers.get(storage_class_of(volume))
        if driver and any(("", value) in dump[NODES] or key == HOSTNAME_LABEL for key, value in reach_of(volume)):
            labels[driver] = HOSTNAME_LABEL
    labels.pop("kubernetes.io/no-provisioner", None)
    return labels


def reach_of(volume: Obj) -> list[tuple[str, str]]:
    """The node labels that its affinity names."""
    terms = dig(volume, "spec", "nodeAffinity", "required", "nodeSelectorTerms") or ()
    wanted = (each for term in terms for each in term.get("matchExpressions", ()) if each["operator"] == "In")
    return [(each["key"], value) for each in wanted for value in each.get("values", ())]


def _local_affinity(dump: Dump, claim: Obj, used_on: str) -> Obj | None:
    """Where the claim shows that its volume is a local one."""
    annotations, class_name = annotations_of(claim), storage_class_of(claim)
    driver = dig(dump[STORAGE_CLASSES].get(("", class_name)), "provisioner") or annotations.get(PROVISIONER, class_name)
    node = dump[NODES].get(("", annotations.get(SELECTED_NODE, used_on)))
    if node is None or not _LOCAL.search(driver):
        return None
    here = {"key": HOSTNAME_LABEL, "operator": "In", "values": [labels_of(node).get(HOSTNAME_LABEL, name_of(node))]}
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}


def _complete_binding(dump: Dump, claim: Obj, used_on: str) -> None:
    if BIND_COMPLETED not in annotations_of(claim):
        dump.put(CLAIMS, with_value(claim, ("metadata", "annotations", BIND_COMPLETED), "yes"))
    if (key := ("", claim["spec"]["volumeName"])) not in dump[VOLUMES]:
        spec = {
            "accessModes": claim["spec"].get("accessModes"),
            "capacity": dig(claim, "spec", "resources", "requests"),
            "claimRef": reference_to(claim),
            "csi": {"driver": "assumed.kubette.dev", "volumeHandle": key[1]},
            "storageClassName": storage_class_of(claim),
            "nodeAffinity": (affinity := _local_affinity(dump, claim, used_on)),
        }
        dump.assume(VOLUMES, key, spec=spec, status={"phase": "Bound"})
        if not affinity:
            dump.unseen_volumes.add(key_of(claim))
        reach = "only their own node" if affinity else "every node"
        dump.notes.add(
            f"Assumed to be reachable from {reach}, since the dump lacks their volumes", key_text(key_of(claim))
        )


def _assume_classes(dump: Dump, claims: Sequence[Obj]) -> None:
    fields = {key: DEFAULT_CLASS[key] for key in ("provisioner", "volumeBindingMode")}
    for name in dict.fromkeys(claim["spec"].get("storageClassName") for claim in claims):
        if name != "":  # which asks for a volume without a class
            metadata = DEFAULT_CLASS["metadata"] if name is None else {"name": name}
            assert isinstance(metadata, dict)
            if name is None or ("", name) not in dump[STORAGE_CLASSES]:
                dump.assume(STORAGE_CLASSES, ("", metadata["name"]), metadata, **fields)
            dump.notes.add("Assumed StorageClasses that provision on any node", metadata["name"])
