"""The objects that a pod names, and that its node must read to run it."""

from collections.abc import Iterator

from kubette.api.objects import Obj, dig, name_of
from kubette.api.pods import containers_of


def pvc_name(pod: Obj, volume: Obj) -> str:
    """The PVC behind one of the pod's volumes, or ""."""
    if "ephemeral" in volume:
        return f"{name_of(pod)}-{volume['name']}"
    return dig(volume, "persistentVolumeClaim", "claimName") or ""


def pvc_names(pod: Obj) -> list[str]:
    return [name for volume in pod["spec"].get("volumes", ()) if (name := pvc_name(pod, volume))]


def secret_names(pod: Obj) -> list[str]:
    spec = pod["spec"]
    names = [each.get("name") for each in spec.get("imagePullSecrets", ())]
    names += _in_environment(spec, "secret")
    names += (dig(source, "secret", "name") for source in projected_sources(spec))
    for volume in spec.get("volumes", ()):
        for source in volume.values():
            if isinstance(source, dict):  # each kind of volume has one of these three
                reference = source.get("secretRef") or source.get("nodePublishSecretRef")
                names.append(source.get("secretName") or dig(reference, "name"))
    return [name for name in names if name]


def config_map_names(pod: Obj) -> list[str]:
    spec = pod["spec"]
    sources = (*spec.get("volumes", ()), *projected_sources(spec))
    names = (*_in_environment(spec, "configMap"), *(dig(source, "configMap", "name") for source in sources))
    return [name for name in names if name]


def projected_sources(spec: Obj) -> list[Obj]:
    return [source for volume in spec.get("volumes", ()) for source in dig(volume, "projected", "sources") or ()]


def _in_environment(spec: Obj, kind: str) -> Iterator[str | None]:
    for container in containers_of(spec):
        yield from (dig(source, f"{kind}Ref", "name") for source in container.get("envFrom", ()))
        yield from (dig(variable, "valueFrom", f"{kind}KeyRef", "name") for variable in container.get("env", ()))
