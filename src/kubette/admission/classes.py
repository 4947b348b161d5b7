"""Default classes for PersistentVolumeClaims and Ingresses, PVC resizing, and the protection finalizers."""

from kubette.api import quantities
from kubette.api.objects import annotations_of, dig, finalizers_of, name_of, newest, with_metadata
from kubette.api.volumes import BETA_CLASS_ANNOTATION, default_storage_class, request_of, storage_class_of
from kubette.registry.admission import Attributes, Plugin

STORAGE_CLASSES = "storageclasses.storage.k8s.io"
DEFAULT_INGRESS_CLASS = "ingressclass.kubernetes.io/is-default-class"
_PROTECTION = {
    "persistentvolumes": "kubernetes.io/pv-protection",
    "persistentvolumeclaims": "kubernetes.io/pvc-protection",
    "volumeattributesclasses.storage.k8s.io": "kubernetes.io/vac-protection",
}


class DefaultStorageClass(Plugin):
    targets = ("persistentvolumeclaims",)

    async def mutate(self, attributes: Attributes) -> None:
        claim = attributes.object
        if "storageClassName" in claim["spec"] or BETA_CLASS_ANNOTATION in annotations_of(claim):
            return
        if default := default_storage_class(self.reader.in_namespace(STORAGE_CLASSES).values()):
            attributes.replace_spec({**claim["spec"], "storageClassName": default["metadata"]["name"]})


class StorageObjectInUseProtection(Plugin):
    targets = tuple(_PROTECTION)

    async def mutate(self, attributes: Attributes) -> None:
        finalizer, present = _PROTECTION[attributes.resource.qualified_name], finalizers_of(attributes.object)
        if finalizer not in present:
            attributes.object = with_metadata(attributes.object, finalizers=[*present, finalizer])


class PersistentVolumeClaimResize(Plugin):
    targets = ("persistentvolumeclaims",)
    operations = ("UPDATE",)

    async def validate(self, attributes: Attributes) -> None:
        if quantities.nanos(request_of(attributes.object)) <= quantities.nanos(request_of(attributes.old)):
            return
        if dig(attributes.old, "status", "phase") != "Bound":
            raise attributes.forbidden("Only bound persistent volume claims can be expanded")
        name = storage_class_of(attributes.old)
        storage_class = (
            self.reader.get(STORAGE_CLASSES, "", name) if name == storage_class_of(attributes.object) else None
        )
        if not dig(storage_class, "allowVolumeExpansion"):
            raise attributes.forbidden(
                "only dynamically provisioned pvc can be resized and "
                "the storageclass that provisions the pvc must support resize"
            )


class DefaultIngressClass(Plugin):
    targets = ("ingresses.networking.k8s.io",)

    async def mutate(self, attributes: Attributes) -> None:
        ingress = attributes.object
        if "ingressClassName" in ingress["spec"] or "kubernetes.io/ingress.class" in annotations_of(ingress):
            return
        classes = self.reader.in_namespace("ingressclasses.networking.k8s.io").values()
        if default := newest(each for each in classes if annotations_of(each).get(DEFAULT_INGRESS_CLASS) == "true"):
            attributes.replace_spec({**ingress["spec"], "ingressClassName": name_of(default)})
