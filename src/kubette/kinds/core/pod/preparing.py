"""What the API server does to a pod spec before it is validated."""

import functools
from collections.abc import Mapping

from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, dig, with_value
from kubette.api.pods import CONTAINER_LISTS, is_sidecar
from kubette.kinds.core.pod.scheduling import PREFERRED, REQUIRED
from kubette.kinds.core.pod.walking import outline, with_containers, without


def without_disabled_features(spec: Obj) -> Obj:
    """Upstream silently drops the fields of features that are off by default. Returns `spec` itself if it has none."""
    sketch = outline(spec)
    return spec if _stable_spec(sketch) is sketch else _stable_spec(spec)


@by_identity
def _stable_spec(spec: Obj) -> Obj:
    kept = with_containers(spec, _stable_container)
    if "hostnameOverride" in spec:
        kept = without(kept, "hostnameOverride")
    for key in CONTAINER_LISTS:
        containers = kept.get(key) or ()
        if any("restartPolicy" in each for each in containers):
            stable = [
                each if key == "initContainers" and is_sidecar(each) else without(each, "restartPolicy")
                for each in containers
            ]
            kept = kept if stable == containers else {**kept, key: stable}
    volumes = spec.get("volumes", [])
    if (stable := [_stable_volume(volume) for volume in volumes if "image" not in volume]) != volumes:
        images = {volume["name"] for volume in volumes if "image" in volume}
        kept = with_containers(with_value(kept, ("volumes",), stable or None), functools.partial(_unmounted, images))
    return kept


def _unmounted(volumes: set[str], container: Obj) -> Obj:
    mounts = [mount for mount in container.get("volumeMounts", ()) if mount["name"] not in volumes]
    return with_value(container, ("volumeMounts",), mounts or None)


@by_identity
def _stable_container(container: Obj) -> Obj:
    if "restartPolicyRules" in container:
        container = without(container, "restartPolicyRules")
    if "stopSignal" in container.get("lifecycle", EMPTY):
        container = with_value(container, ("lifecycle",), without(container["lifecycle"], "stopSignal") or None)
    if any("fileKeyRef" in variable.get("valueFrom", EMPTY) for variable in container.get("env", ())):
        variables = [with_value(variable, ("valueFrom", "fileKeyRef"), None) for variable in container["env"]]
        container = {**container, "env": variables}
    return container


@by_identity
def _stable_volume(volume: Obj) -> Obj:
    if sources := dig(volume, "projected", "sources"):
        sources = [without(source, "clusterTrustBundle", "podCertificate") for source in sources]
        return with_value(volume, ("projected", "sources"), sources)
    return volume


def with_label_keys_merged(spec: Obj, labels: Mapping[str, str]) -> Obj:
    """A new pod's matchLabelKeys and mismatchLabelKeys become requirements on the values that its labels have."""

    def merged(term: Obj) -> Obj:
        if "podAffinityTerm" in term:
            return {**term, "podAffinityTerm": merged(term["podAffinityTerm"])}
        added = [
            {"key": key, "operator": operator, "values": [labels[key]]}
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
            for key in term.get(field, ())
            if key in labels
        ]
        if not added or "labelSelector" not in term:
            return term
        expressions = [*term["labelSelector"].get("matchExpressions", ()), *added]
        return with_value(term, ("labelSelector", "matchExpressions"), expressions)

    for path in _places_with_label_keys(outline(spec)):
        spec = with_value(spec, path, list(map(merged, dig(spec, *path))))
    return spec


@by_identity
def _places_with_label_keys(spec: Obj) -> list[tuple[str, ...]]:
    places = [("affinity", side, rule) for side in ("podAffinity", "podAntiAffinity") for rule in (REQUIRED, PREFERRED)]
    return [
        path
        for path in (*places, ("topologySpreadConstraints",))
        if any(
            key in term.get("podAffinityTerm", term)
            for term in dig(spec, *path) or ()
            for key in ("matchLabelKeys", "mismatchLabelKeys")
        )
    ]
