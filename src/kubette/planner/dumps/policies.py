"""Prepares a dump's ValidatingAdmissionPolicies, and sets aside those that cannot be judged from it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubette.api.objects import Obj, dig, key_of, name_of, with_value
from kubette.api.resources import VALIDATING_ADMISSION_POLICIES as POLICIES
from kubette.api.resources import VALIDATING_ADMISSION_POLICY_BINDINGS as BINDINGS
from kubette.planner.dumps.dump import Dump, Unjudged
from kubette.planner.dumps.fields import DIGEST_ANNOTATION
from kubette.planner.dumps.notes import Gap

_NO_POLICY = Gap("The dump lacks the admission policies of these bindings", "Add them with another -f.")
_NO_PARAMETERS = Gap("The dump lacks the parameters of these admission policies", "Add them with another -f.")
_WHO_ASKS = Gap(
    "These admission policies depend on who makes a request, which a plan does not know",
    "Try the change with `kubectl apply --dry-run=server`.",
    is_in_dump=False,
)
_PRUNED = Gap(
    "These admission policies read fields that a snapshot leaves out",
    "Take the dump with `kubectl get`, or pass --assume-complete if the running pods satisfy them.",
)
_READS_USER = re.compile(r"\b(userInfo|authorizer)\b")
_READS_PRUNED = re.compile(
    r"\b(annotations|args|command|env|envFrom|\w+Probe|lifecycle|volumeMounts|volumes|imagePull\w+|dns\w+|hostAliases)\b"
)
_IS_WHOLE = " && ".join(
    f"!object.{path}?metadata.?annotations[?'{DIGEST_ANNOTATION}'].hasValue()" for path in ("", "?spec.?template.")
)


def complete(dump: Dump) -> None:
    for binding in dump.all(BINDINGS):
        policy = dump[POLICIES].get(("", binding["spec"].get("policyName", "")))
        if "Deny" not in binding["spec"].get("validationActions", ()):
            continue
        if policy is None:
            if not dump.has_listed(POLICIES):
                dump.unjudged.append(Unjudged(_NO_POLICY, name_of(binding), frozenset("*")))
        elif gap := _obstacle(dump, policy, binding):
            del dump[BINDINGS][key_of(binding)]
            dump.unjudged.append(Unjudged(gap, name_of(policy), _resources_of(policy)))
            dump.notes.add("Admission policies that are not applied", name_of(policy))
        elif dump.origin.snapshots and any(map(_READS_PRUNED.search, _expressions(policy))):
            whole = {"name": "kubette.dev/whole", "expression": f"object == null || {_IS_WHOLE}"}
            conditions = [*policy["spec"].get("matchConditions", ()), whole]
            dump.put(POLICIES, with_value(policy, ("spec", "matchConditions"), conditions))
            dump.unjudged.append(Unjudged(_PRUNED, name_of(policy), _resources_of(policy), only_if_pruned=True))


def _obstacle(dump: Dump, policy: Obj, binding: Obj) -> Gap | None:
    if any(map(_READS_USER.search, _expressions(policy))):
        return _WHO_ASKS
    if kind := dig(policy, "spec", "paramKind", "kind"):
        wanted = dig(binding, "spec", "paramRef", "name")
        names = [name for resource in dump if resource.kind == kind for _, name in dump[resource]]
        if not names or (wanted and wanted not in names):
            return _NO_PARAMETERS
    return None


def _expressions(policy: Obj) -> Iterator[str]:
    for field in ("matchConditions", "variables", "validations"):
        yield from (each["expression"] for each in policy["spec"].get(field, ()))


def _resources_of(policy: Obj) -> frozenset[str]:
    rules = dig(policy, "spec", "matchConstraints", "resourceRules") or ()
    return frozenset(name.replace("*/*", "*") for rule in rules for name in rule.get("resources", ()))
