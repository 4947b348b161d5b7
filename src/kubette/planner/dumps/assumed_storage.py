"""The claims, volumes and classes that a dump's pods rely on and the dump lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kubette.api.objects import Key, Obj, annotations_of, dig, key_of, key_text, name_of, namespace_of, with_value
from kubette.api.pods import node_name_of
from kubette.api.resources import PERSISTENT_VOLUME_CLAIMS as CLAIMS
from kubette.api.resources import PERSISTENT_VOLUMES as VOLUMES
from kubette.api.resources import STORAGE_CLASSES
from kubette.api.volumes import storage_class_of
from kubette.client.events import reference_to
from kubette.controllers.storage.matching import BIND_COMPLETED, by_claim_ref
from kubette.controllers.storage.provisioner import DEFAULT_CLASS
from kubette.planner.dumps.dump import Dump, template_of

_ANY_SIZE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def complete(dump: Dump, users: Sequence[Obj], incoming: Sequence[Obj]) -> None:
    arriving = {key_of(obj): obj for obj in incoming if obj["kind"] == CLAIMS.kind}
    lists_claims = bool(dump[CLAIMS])
    reserved = {key: volume for volume in dump.all(VOLUMES) for key in by_claim_ref(volume)}
    for user in users:
        for key in _claims_named_by(user):
            must_exist = not lists_claims or (user["kind"] == "Pod" and node_name_of(user))
            if must_exist and key not in dump[CLAIMS] and key not in arriving:
                _assume_claim(dump, key, reserved.get(key))
    for claim in dump.all(CLAIMS):
        if claim["spec"].get("volumeName") and claim["status"].get("phase") == "Bound":
            _complete_binding(dump, claim)
    if not dump[STORAGE_CLASSES] and not any(obj["kind"] == STORAGE_CLASSES.kind for obj in incoming):
        unbound = [claim for claim in (*dump.all(CLAIMS), *arriving.values()) if not claim["spec"].get("volumeName")]
        _assume_classes(dump, [*unbound, *(template for user in users for template in claim_templates(user))])


def _claims_named_by(user: Obj) -> Iterator[Key]:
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


def _complete_binding(dump: Dump, claim: Obj) -> None:
    if BIND_COMPLETED not in annotations_of(claim):
        dump.put(CLAIMS, with_value(claim, ("metadata", "annotations", BIND_COMPLETED), "yes"))
    if (key := ("", claim["spec"]["volumeName"])) not in dump[VOLUMES]:
        spec = {
            "accessModes": claim["spec"].get("accessModes"),
            "capacity": dig(claim, "spec", "resources", "requests"),
            "claimRef": reference_to(claim),
            "csi": {"driver": "assumed.kubette.dev", "volumeHandle": key[1]},
            "storageClassName": storage_class_of(claim),
        }
        dump.assume(VOLUMES, key, spec=spec, status={"phase": "Bound"})
        text = "Assumed to be reachable from every node, since the dump lacks their volumes"
        dump.notes.add(text, key_text(key_of(claim)))


def _assume_classes(dump: Dump, claims: Sequence[Obj]) -> None:
    fields = {key: DEFAULT_CLASS[key] for key in ("provisioner", "volumeBindingMode")}
    for name in dict.fromkeys(claim["spec"].get("storageClassName") for claim in claims):
        if name != "":  # which asks for a volume without a class
            metadata = DEFAULT_CLASS["metadata"] if name is None else {"name": name}
            assert isinstance(metadata, dict)
            if name is None or ("", name) not in dump[STORAGE_CLASSES]:
                dump.assume(STORAGE_CLASSES, ("", metadata["name"]), metadata, **fields)
            dump.notes.add("Assumed StorageClasses that provision on any node", metadata["name"])
