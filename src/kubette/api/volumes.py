"""What several components need to know about volumes and claims."""

from collections.abc import Collection

from kubette.api.objects import Obj, annotations_of, newest

BETA_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"
_DEFAULT_CLASS_ANNOTATIONS = (DEFAULT_CLASS_ANNOTATION, "storageclass.beta.kubernetes.io/is-default-class")
_SHORT_MODES = {"ReadWriteOnce": "RWO", "ReadOnlyMany": "ROX", "ReadWriteMany": "RWX", "ReadWriteOncePod": "RWOP"}


def access_modes_text(modes: Collection[str] | None) -> str:
    return ",".join(short for mode, short in _SHORT_MODES.items() if mode in (modes or ()))


def storage_class_of(volume_or_claim: Obj) -> str:
    """The old annotation wins over the field."""
    name: str = annotations_of(volume_or_claim).get(
        BETA_CLASS_ANNOTATION, volume_or_claim["spec"].get("storageClassName", "")
    )
    return name


def default_storage_class(classes: Collection[Obj]) -> Obj | None:
    return newest(each for each in classes if "true" in map(annotations_of(each).get, _DEFAULT_CLASS_ANNOTATIONS))
