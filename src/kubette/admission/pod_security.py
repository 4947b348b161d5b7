"""Holds pods to the Pod Security Standard that their namespace's labels name."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kubette.api import errors
from kubette.api.errors import FieldError, quote
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, Obj, annotations_of, dig, labels_of
from kubette.api.pods import containers_of
from kubette.registry.admission import Attributes, Plugin

LABEL_PREFIX = "pod-security.kubernetes.io/"
LEVELS = ("privileged", "baseline", "restricted")
MAX_PODS_CHECKED = 3000
_TEMPLATES = {
    "podtemplates": ("template",),
    "cronjobs.batch": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(("replicationcontrollers", "jobs.batch"), ("spec", "template")),
    **{
        f"{plural}.apps": ("spec", "template")
        for plural in ("deployments", "replicasets", "statefulsets", "daemonsets")
    },
}


class Standard(NamedTuple):
    level: str = "privileged"
    version: str = "latest"

    def __str__(self) -> str:
        return quote(f"{self.level}:{self.version}")

    def violations(self, pod: Obj) -> list[tuple[str, str]]:
        if self.level == "privileged":
            return []
        from kubette.admission import pod_security_standards as standards  # most clusters never need them

        minor = standards.LATEST if self.version == "latest" else min(int(self.version[3:]), standards.LATEST)
        return standards.violations(annotations_of(pod), pod["spec"], self.level, minor)

    def complaint(self, pod: Obj) -> str:
        found = ", ".join(f"{reason} ({detail})" for reason, detail in self.violations(pod))
        return f"PodSecurity {self}: {found}" if found else ""


class Policy(NamedTuple):
    enforce: Standard
    audit: Standard
    warn: Standard
    label_errors: list[FieldError]


@by_identity
def _policy_of(labels: Mapping[str, str]) -> Policy | None:
    """None for a namespace with no such label."""
    if not any(key.startswith(LABEL_PREFIX) for key in labels):
        return None
    problems, standards = [], []
    for mode in ("enforce", "audit", "warn"):
        key = LABEL_PREFIX + mode
        level, version = labels.get(key, "privileged"), labels.get(f"{key}-version", "latest")
        if level not in LEVELS:
            problems.append(FieldError.invalid(f"metadata.labels[{key}]", level, f"must be one of {', '.join(LEVELS)}"))
            level = "restricted" if mode == "enforce" else "privileged"
        if not re.fullmatch(r"latest|v1\.(0|[1-9][0-9]{0,17})", version):
            problems.append(
                FieldError.invalid(f"metadata.labels[{key}-version]", version, 'must be "latest" or "v1.x"')
            )
            version = "latest"
        standards.append(Standard(level, version))
    enforce, audit, warn = standards
    if f"{LABEL_PREFIX}warn" not in labels:
        warn = Standard(enforce.level, warn.version if f"{LABEL_PREFIX}warn-version" in labels else enforce.version)
    return Policy(enforce, audit, warn, problems)


class PodSecurity(Plugin):
    targets = ("namespaces", "pods", "pods/ephemeralcontainers", *_TEMPLATES)
    operations = ("CREATE", "UPDATE")

    async def validate(self, attributes: Attributes) -> None:
        collection = attributes.resource.qualified_name
        if collection == "namespaces":
            self._validate_namespace(attributes)
            return
        namespace = self.reader.get("namespaces", "", attributes.namespace)
        policy = _policy_of(labels_of(namespace) if namespace else EMPTY)
        if attributes.is_audited:
            _annotate(attributes, policy)
        if policy is None:
            return
        pod = dig(attributes.object, *_TEMPLATES.get(collection, ()))
        if collection == "pods":
            if attributes.old and _images(pod) == _images(attributes.old):
                return
            if complaint := policy.enforce.complaint(pod):
                raise attributes.forbidden(f"violates {complaint}")
        if (collection != "pods" or policy.warn != policy.enforce) and (complaint := policy.warn.complaint(pod)):
            attributes.context.warn(f"would violate {complaint}")

    def _validate_namespace(self, attributes: Attributes) -> None:
        policy, old = _policy_of(labels_of(attributes.object)), attributes.old and _policy_of(labels_of(attributes.old))
        if policy is None:
            return
        if policy.label_errors and not (old and old.label_errors == policy.label_errors):
            raise errors.invalid("", "Namespace", attributes.name, policy.label_errors)
        new, before = policy.enforce, old.enforce if old else Standard()
        relaxed = new.version == before.version and LEVELS.index(new.level) <= LEVELS.index(before.level)
        if attributes.old and new.level != "privileged" and not relaxed:
            for warning in self._existing_violations(attributes.name, new):
                attributes.context.warn(warning)

    def _existing_violations(self, namespace: str, standard: Standard) -> Iterator[str]:
        pods = self.reader.in_namespace("pods", namespace)
        if len(pods) > MAX_PODS_CHECKED:
            checked = f"the first {MAX_PODS_CHECKED} of {len(pods)} existing pods"
            yield f"new PodSecurity enforce level only checked against {checked}"
        by_reasons: dict[str, list[str]] = {}
        for name, pod in itertools.islice(pods.items(), MAX_PODS_CHECKED):
            if reasons := ", ".join(reason for reason, _ in standard.violations(pod)):
                by_reasons.setdefault(reasons, []).append(name)
        if by_reasons:
            yield f"existing pods in namespace {quote(namespace)} violate the new PodSecurity enforce level {standard}"
        yield from sorted(f"{min(names)}{_others(len(names) - 1)}: {reasons}" for reasons, names in by_reasons.items())


def _annotate(attributes: Attributes, policy: Policy | None) -> None:
    collection = attributes.resource.qualified_name
    pod = dig(attributes.object, *_TEMPLATES.get(collection, ()))
    if collection == "pods":
        if policy and attributes.old and _images(pod) == _images(attributes.old):
            return
        attributes.annotate(f"{LABEL_PREFIX}enforce-policy", ":".join(policy.enforce if policy else Standard()))
    if policy and (complaint := policy.audit.complaint(pod)):
        attributes.annotate(f"{LABEL_PREFIX}audit-violations", f"would violate {complaint}")


def _others(count: int) -> str:
    return f" (and {count} other {'pods' if count > 1 else 'pod'})" if count else ""


def _images(pod: Obj) -> list[str | None]:
    """An update that changes none of these starts nothing new, and is let through."""
    return [container.get("image") for container in containers_of(pod["spec"])]
