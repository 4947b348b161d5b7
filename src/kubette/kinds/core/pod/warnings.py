"""Warnings about pod specs that are valid, but deprecated or unlikely to do what their author means."""

import itertools
import re
from collections.abc import Iterator

from kubette.api import names, quantities
from kubette.api.errors import quote
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, annotations_of, dig
from kubette.api.pods import APP_ARMOR_PREFIX, POD_SECCOMP, SECCOMP_PREFIX, containers_of
from kubette.kinds import addresses
from kubette.kinds.core.persistent_volume_claim_spec import claim_spec_warnings
from kubette.kinds.core.pod import pod_annotations
from kubette.kinds.core.pod.scheduling import DEPRECATED_NODE_LABELS, PREFERRED, REQUIRED, node_term_warnings
from kubette.kinds.core.pod.walking import containers_with_paths, outline
from kubette.registry import checks

Warnings = Iterator[str]
MAX_WARNINGS = 256  # some come in pairs, so a large spec could otherwise give millions
# The release in which each stopped working, and the field that replaces it.
_DEAD_ANNOTATIONS = {
    "scheduler.alpha.kubernetes.io/critical-pod": (16, "priorityClassName"),
    "security.alpha.kubernetes.io/sysctls": (11, "sysctls"),
    "security.alpha.kubernetes.io/unsafe-sysctls": (11, "sysctls"),
}
# The releases in which each was deprecated and stopped working.
_DEAD_VOLUMES = {
    "photonPersistentDisk": (11, 16),
    "scaleIO": (16, 22),
    **dict.fromkeys(("flocker", "storageos", "quobyte"), (22, 25)),
    "glusterfs": (25, 26),
    **dict.fromkeys(("cephfs", "rbd"), (28, 31)),
}
_PATH_START = re.compile(r"(?:^|(?<= with )|(?<= will use ))(?=(?:spec|metadata)\.)")
_NO_SELECTOR = "labelSelector: a null labelSelector results in matching no pod"


def name_warnings(name: str, used_in: str) -> list[str]:
    if problems := names.dns_label(name):
        advice = f"which can result in surprising behavior; a DNS label is recommended: [{' '.join(problems)}]"
        return [f"metadata.name: this is used in {used_in}, {advice}"]
    return []


def pod_warnings(pod: Obj, path: str = "") -> list[str]:
    """For a Pod, or with its path for a template."""
    found = _spec_warnings(outline(pod["spec"]))
    if any("kubernetes.io/" in key for key in annotations_of(pod)):
        found = [*found, *_annotation_warnings(pod, in_template=bool(path))]
    return [_PATH_START.sub(f"{path}.", text) for text in found] if path else found


def _annotation_warnings(pod: Obj, *, in_template: bool) -> Warnings:
    spec, given, dead = pod["spec"], annotations_of(pod), dict(_DEAD_ANNOTATIONS)
    for holder in (spec, *containers_of(spec)):
        context = holder.get("securityContext", EMPTY)
        if "seccompProfile" not in context:
            key = POD_SECCOMP if holder is spec else SECCOMP_PREFIX + holder["name"]
            dead[key] = (27, "seccompProfile")
        unconverted = in_template and holder is not spec and "appArmorProfile" not in context | spec["securityContext"]
        if unconverted and (key := APP_ARMOR_PREFIX + holder["name"]) in given:
            yield f"metadata.annotations[{key}]: {pod_annotations.USE_APP_ARMOR_FIELD}"
    for key, (release, field) in dead.items():
        if key in given:
            yield f'metadata.annotations[{key}]: non-functional in v1.{release}+; use the "{field}" field instead'


@by_identity
def _spec_warnings(spec: Obj) -> list[str]:
    every = itertools.chain(_placement(spec), _volumes(spec), _repeats(spec), _containers(spec), _ports(spec))
    return list(itertools.islice(every, MAX_WARNINGS))


def _preference(term: Obj, path: str) -> Warnings:
    yield from node_term_warnings(term, path)
    for expression, at in checks.items(term, "matchExpressions", path):
        for value, value_path in checks.items(expression, "values", at):
            yield from (f"{value_path}: {value} is invalid, {problem}" for problem in names.label_value(value))


def _placement(spec: Obj) -> Warnings:
    for key in spec.get("nodeSelector", ()):
        if key in DEPRECATED_NODE_LABELS:
            yield f"spec.nodeSelector[{key}]: {DEPRECATED_NODE_LABELS[key]}"
    for constraint, at in checks.items(spec, "topologySpreadConstraints", "spec"):
        if advice := DEPRECATED_NODE_LABELS.get(constraint["topologyKey"]):
            yield f"{at}.topologyKey: {constraint['topologyKey']} is {advice}"
        if "labelSelector" not in constraint:
            yield f"{at}.{_NO_SELECTOR}"
    for side, rules in spec.get("affinity", EMPTY).items():
        path = f"spec.affinity.{side}"
        if side == "nodeAffinity":
            for term, at in checks.items(rules.get(REQUIRED, EMPTY), "nodeSelectorTerms", f"{path}.{REQUIRED}"):
                yield from node_term_warnings(term, at)
            for term, at in checks.items(rules, PREFERRED, path):
                yield from _preference(term["preference"], f"{at}.preference")
            continue
        weighted = (
            (term["podAffinityTerm"], f"{at}.podAffinityTerm") for term, at in checks.items(rules, PREFERRED, path)
        )
        for term, at in (*checks.items(rules, REQUIRED, path), *weighted):
            if "labelSelector" not in term:
                yield f"{at}.{_NO_SELECTOR}"


def _volumes(spec: Obj) -> Warnings:
    for volume, at in checks.items(spec, "volumes", "spec"):
        for key in volume:
            if key == "gitRepo":
                yield f"{at}.gitRepo: deprecated in v1.11, and disabled by default in v1.33+"
            elif key in _DEAD_VOLUMES:
                deprecated, dead = _DEAD_VOLUMES[key]
                yield f"{at}.{key.replace('geos', 'geOS')}: deprecated in v1.{deprecated}, non-functional in v1.{dead}+"
        if "ephemeral" in volume:
            yield from claim_spec_warnings(
                volume["ephemeral"]["volumeClaimTemplate"]["spec"], f"{at}.ephemeral.volumeClaimTemplate.spec"
            )
        yield from _overlapping_files(volume)


def _describe(key: str, source: Obj) -> str:
    kind = key[0].upper() + key[1:]
    return f"{kind} {quote(source.get('name') or source['secretName'])}" if key in ("configMap", "secret") else kind


@by_identity
def _overlapping_files(volume: Obj) -> list[str]:
    subject, found = f"volume {quote(volume['name'])}", []
    if "projected" in volume:
        sources, kind = volume["projected"]["sources"] or (), "Projected"
        if {} in sources:
            found.append(f"{subject} (Projected) has no sources provided")
        files = [
            (file["path"], f" ({_describe(key, source)})")
            for entry in sources
            for key, source in entry.items()
            for file in ([source] if key == "serviceAccountToken" else source.get("items", ()))
        ]
    elif key := next((key for key in ("configMap", "secret", "downwardAPI") if key in volume), ""):
        files, kind = [(file["path"], "") for file in volume[key].get("items", ())], _describe(key, volume[key])
    else:
        return found
    folders = [(path.rstrip("/") + "/", f"{quote(path.rstrip('/'))}{origin}") for path, origin in files[:MAX_WARNINGS]]
    for (first, earlier), (second, later) in itertools.combinations(folders, 2):
        if first.startswith(second) or second.startswith(first):
            found.append(f"{subject} ({kind}): overlapping paths: {later} with {earlier}")
    return found[:MAX_WARNINGS]


def _repeats(spec: Obj) -> Warnings:
    for field, key in (("hostAliases", "ip"), ("imagePullSecrets", "name")):
        seen = set()
        for entry, at in checks.items(spec, field, "spec"):
            if (value := entry.get(key, "")) in seen:
                yield f"{at}.{key}: duplicate {key} {quote(value)}"
            seen.add(value)
            if key == "ip":
                yield from addresses.ip_warnings(value, f"{at}.ip")
            elif not value:
                yield f'{at}.name: invalid empty name ""'
    for server, at in checks.items(spec.get("dnsConfig", EMPTY), "nameservers", "spec.dnsConfig"):
        yield from addresses.ip_warnings(server, at)
    if spec["terminationGracePeriodSeconds"] < 0:
        yield "spec.terminationGracePeriodSeconds: must be >= 0; negative values are invalid and will be treated as 1"


def _fractional_bytes(amounts: Obj | None, path: str) -> Warnings:
    for name in ("memory", "ephemeral-storage") if amounts else ():
        if (text := dig(amounts, name)) and quantities.millis(text) % 1000:
            yield f"{path}[{name}]: fractional byte value {quote(text)} is invalid, must be an integer"


def _containers(spec: Obj) -> Warnings:
    yield from _fractional_bytes(spec.get("overhead"), "spec.overhead")
    for container, path in containers_with_paths(spec, "spec"):
        for side in ("limits", "requests"):
            yield from _fractional_bytes(container["resources"].get(side), f"{path}.resources.{side}")
        defined = set()
        for index, variable in enumerate(container.get("env", ())):
            name, value = variable["name"], variable.get("value", "")
            if name in defined and (value == f"$({name})" or f"$({name})" not in value):
                risk = "which may be dropped when using apply"
                yield f"{path}.env[{index}]: hides previous definition of {quote(name)}, {risk}"
            defined.add(name)


def _ports(spec: Obj) -> Warnings:
    by_number: dict[tuple[int, str], list[tuple[int, str, str]]] = {}
    by_name: dict[str, str] = {}
    for container, path in containers_with_paths(spec, "spec"):
        for port, at in checks.items(container, "ports", path):
            name, host_port, host_ip = port.get("name", ""), port.get("hostPort", 0), port.get("hostIP", "")
            if host_ip and not host_port:
                shown = f"Name:{name} HostPort:0 ContainerPort:{port['containerPort']} Protocol:{port['protocol']}"
                yield f"{at}: hostIP set without hostPort: {{{shown} HostIP:{host_ip}}}"
            others = by_number.setdefault((port["containerPort"], port["protocol"]), [])
            for other_port, other_ip, other in others[:MAX_WARNINGS]:
                if (host_port, host_ip) == (other_port, other_ip):
                    yield f"{at}: duplicate port definition with {other}"
                elif not host_port or not other_port:
                    yield f"{at}: overlapping port definition with {other}"
                elif host_port == other_port and bool(host_ip) != bool(other_ip):
                    yield f"{at}: dangerously ambiguous port definition with {other}"
            others.append((host_port, host_ip, at))
            if name and (first := by_name.setdefault(name, at)) != at:
                effect = f"services and probes that select ports by name will use {first}"
                yield f"{at}: duplicate port name {quote(name)} with {first}, {effect}"
