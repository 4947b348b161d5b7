"""Validates the spec of a Job, or of a CronJob's template for one."""

import re
from collections.abc import Iterator
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj
from kubette.kinds.core.pod.defaults import DEFAULTS as POD_DEFAULTS
from kubette.kinds.core.pod.spec import validate_template
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.decoding import Defaults

_AMOUNTS = (
    *("parallelism", "completions", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"),
    *("backoffLimitPerIndex", "maxFailedIndexes"),
)
_MANY_INDEXES, _FEW_INDEXES = 100_000, 10_000
_MAX_RULES = 20
_NEEDS_INDEXES = "requires indexed completion mode"
DEFAULTS = Defaults(embeds=[POD_DEFAULTS])


@DEFAULTS.of("batch.v1.PodFailurePolicyOnPodConditionsPattern")
def _default_condition_pattern(pattern: dict[str, Any]) -> None:
    pattern["status"] = pattern["status"] or "True"


def is_indexed(spec: Obj) -> bool:
    return bool(spec.get("completionMode") == "Indexed")


def parse_indexes(text: str, completions: int) -> list[range]:
    """From text such as "1,3-5". Raises ValueError."""
    spans: list[range] = []
    for fragment in text.split(",") if text else ():
        ends = fragment.split("-")
        if len(ends) > 2:
            rule = "an index interval can have at most two parts separated by '-'"
            raise ValueError(f"the fragment {quote(fragment)} violates the requirement that {rule}")
        for end in ends:
            if not re.fullmatch(r"\+?[0-9]{1,18}", end):
                raise ValueError(f"cannot convert string to integer for index: {quote(end)}")
            if int(end) >= completions:
                raise ValueError(f"too large index: {quote(end)}")
        first, last = int(ends[0]), int(ends[-1])
        if len(ends) == 2 and first >= last:
            raise ValueError(f"non-increasing order, previous: {first}, current: {last}")
        if spans and spans[-1][-1] >= first:
            raise ValueError(f"non-increasing order, previous: {spans[-1][-1]}, current: {first}")
        spans.append(range(first, last + 1))
    return spans


def validate_job_spec(spec: Obj, path: str) -> Errors:
    """All but the selector."""
    yield from checks.non_negative_fields(spec, path, *_AMOUNTS)
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield FieldError.required(f"{path}.backoffLimitPerIndex", "when maxFailedIndexes is specified")
    if "managedBy" in spec:
        yield from checks.domain_prefixed_path(spec["managedBy"], f"{path}.managedBy")
        yield from checks.max_bytes(spec["managedBy"], 63, f"{path}.managedBy")
    yield from checks.one_of(spec.get("completionMode"), ("NonIndexed", "Indexed"), f"{path}.completionMode")
    if is_indexed(spec):
        yield from _validate_indexed(spec, path)
    else:
        plain = spec.get("completionMode", "NonIndexed") == "NonIndexed"
        for key in ("backoffLimitPerIndex", "maxFailedIndexes", "successPolicy") if plain else ("successPolicy",):
            if key in spec:
                yield FieldError.invalid(f"{path}.{key}", spec[key], _NEEDS_INDEXES)
    if "podFailurePolicy" in spec:
        yield from _validate_failure_policy(spec, f"{path}.podFailurePolicy")
    replacements = ("Failed",) if "podFailurePolicy" in spec else ("Failed", "TerminatingOrFailed")
    yield from checks.one_of(spec.get("podReplacementPolicy"), replacements, f"{path}.podReplacementPolicy")
    yield from validate_template(spec["template"], f"{path}.template")
    policy, at = spec["template"]["spec"]["restartPolicy"], f"{path}.template.spec.restartPolicy"
    if policy == "Always":
        yield FieldError.required(at, 'valid values: "OnFailure", "Never"')
    elif policy not in ("OnFailure", "Never"):
        yield FieldError.not_supported(at, policy, ("OnFailure", "Never"))
    elif "podFailurePolicy" in spec and policy != "Never":
        yield FieldError.invalid(at, policy, 'only "Never" is supported when podFailurePolicy is specified')


def _validate_indexed(spec: Obj, path: str) -> Errors:
    def at_most(key: str, limit: int, when: str = "") -> Errors:
        if spec.get(key, 0) > limit:
            yield FieldError.invalid(f"{path}.{key}", spec[key], f"must be less than or equal to {limit}{when}")

    completions = spec.get("completions")
    if completions is None:
        yield FieldError.required(f"{path}.completions", "when completion mode is Indexed")
    elif "maxFailedIndexes" in spec and spec["maxFailedIndexes"] > completions:
        why = "must be less than or equal to completions"
        yield FieldError.invalid(f"{path}.maxFailedIndexes", spec["maxFailedIndexes"], why)
    yield from at_most("parallelism", _MANY_INDEXES, " when completion mode is Indexed")
    yield from at_most("maxFailedIndexes", _MANY_INDEXES)
    if (completions or 0) > _MANY_INDEXES and "backoffLimitPerIndex" in spec:
        if "maxFailedIndexes" not in spec:
            yield FieldError.required(
                f"{path}.maxFailedIndexes", f"must be specified when completions is above {_MANY_INDEXES}"
            )
        for key in ("parallelism", "maxFailedIndexes"):
            yield from at_most(
                key, _FEW_INDEXES, f" when completions are above {_MANY_INDEXES} and used with backoff limit per index"
            )
    if "successPolicy" in spec:
        yield from _validate_success_policy(spec["successPolicy"], completions or 0, f"{path}.successPolicy")


def _validate_success_policy(policy: Obj, completions: int, path: str) -> Errors:
    if not policy["rules"]:
        yield FieldError.required(
            f"{path}.rules", "at least one rules must be specified when the successPolicy is specified"
        )
    yield from checks.max_items(policy, "rules", _MAX_RULES, path)
    for rule, at in checks.items(policy, "rules", path):
        if not rule:
            yield FieldError.required(at, "at least one of succeededCount or succeededIndexes must be specified")
        ceilings = {"the number of specified completions": completions}
        if (text := rule.get("succeededIndexes")) is not None:
            if len(text) > 64 << 10:
                yield FieldError.too_long(f"{at}.succeededIndexes", 64 << 10)
            try:
                listed = sum(map(len, parse_indexes(text, completions)))
            except ValueError as error:
                listed = 0
                yield FieldError.invalid(f"{at}.succeededIndexes", text, f"error parsing succeededIndexes: {error}")
            ceilings["the number of indexes in the specified succeededIndexes field"] = listed
        yield from checks.non_negative_fields(rule, at, "succeededCount")
        for meaning, ceiling in ceilings.items():
            if "succeededCount" in rule and rule["succeededCount"] > ceiling:
                why = f"must be less than or equal to {ceiling} ({meaning})"
                yield FieldError.invalid(f"{at}.succeededCount", rule["succeededCount"], why)


def _validate_failure_policy(spec: Obj, path: str) -> Errors:
    pod = spec["template"]["spec"]
    containers = {container["name"] for key in ("containers", "initContainers") for container in pod.get(key) or ()}
    yield from checks.max_items(spec["podFailurePolicy"], "rules", _MAX_RULES, path)
    for rule, at in checks.items(spec["podFailurePolicy"], "rules", path):
        yield from _choice(rule["action"], ("Count", "FailIndex", "FailJob", "Ignore"), f"{at}.action")
        if rule["action"] == "FailIndex" and "backoffLimitPerIndex" not in spec:
            yield FieldError.invalid(f"{at}.action", "FailIndex", "requires the backoffLimitPerIndex to be set")
        if "onExitCodes" in rule:
            yield from _validate_exit_codes(rule["onExitCodes"], containers, f"{at}.onExitCodes")
        yield from checks.max_items(rule, "onPodConditions", _MAX_RULES, at)
        for pattern, pattern_path in checks.items(rule, "onPodConditions", at):
            yield from checks.follows(names.qualified_name, pattern["type"], f"{pattern_path}.type")
            yield from _choice(pattern["status"], ("False", "True", "Unknown"), f"{pattern_path}.status")
        if "onExitCodes" in rule and "onPodConditions" in rule:
            yield FieldError(
                "FieldValueInvalid",
                at,
                "Invalid value: specifying both OnExitCodes and OnPodConditions is not supported",
            )
        elif "onExitCodes" not in rule and "onPodConditions" not in rule:
            yield FieldError(
                "FieldValueInvalid", at, "Invalid value: specifying one of OnExitCodes and OnPodConditions is required"
            )


def _choice(value: str, choices: tuple[str, ...], path: str) -> Errors:
    if not value:
        yield FieldError.required(path, f"valid values: [{' '.join(map(quote, choices))}]")
    yield from checks.one_of(value or None, choices, path)


def _validate_exit_codes(requirement: Obj, containers: set[str], path: str) -> Errors:
    yield from _choice(requirement["operator"], ("In", "NotIn"), f"{path}.operator")
    if "containerName" in requirement and requirement["containerName"] not in containers:
        why = "must be one of the container or initContainer names in the pod template"
        yield FieldError.invalid(f"{path}.containerName", requirement["containerName"], why)
    codes = requirement["values"] or []
    if not codes:
        yield FieldError.invalid(f"{path}.values", requirement["values"], "at least one value is required")
    yield from checks.max_items(requirement, "values", 255, path)
    seen: set[int] = set()
    for code, at in checks.items(requirement, "values", path):
        if code == 0 and requirement["operator"] == "In":
            yield FieldError.invalid(at, 0, "must not be 0 for the In operator")
        yield from checks.unique(code, seen, at)
    if codes != sorted(codes):
        yield FieldError.invalid(f"{path}.values", codes, "must be ordered")


def scale_warnings(spec: Obj, path: str) -> Iterator[str]:
    if is_indexed(spec) and spec.get("completions", 0) > _MANY_INDEXES and spec.get("parallelism", 0) > _FEW_INDEXES:
        yield (
            f"{path}: In Indexed Jobs with a number of completions higher than 10^5 and a parallelism higher than "
            "10^4, Kubernetes might not be able to track completedIndexes when a big number of indexes fail"
        )
