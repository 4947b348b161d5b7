"""What a CRD's status should say: which of its names are free, and whether it is established and approved."""

import base64
import re
from collections.abc import Iterable
from typing import Any

from kubette.api.errors import quote
from kubette.api.objects import Obj, annotations_of, dig, has_condition, with_condition

APPROVAL = "api-approved.kubernetes.io"
CLEANUP_FINALIZER = "customresourcecleanup.apiextensions.k8s.io"
# Two names conflict only if their fields have the same number here.
_NAME_POOLS = {"plural": 0, "singular": 0, "shortNames": 0, "kind": 1, "listKind": 1}


def is_protected(group: str) -> bool:
    return f".{group}".endswith((".k8s.io", ".kubernetes.io"))


def approval_of(crd: Obj) -> str:
    """Approved, Unapproved, Missing or Invalid."""
    if not (text := annotations_of(crd).get(APPROVAL)):
        return "Missing"
    if text.startswith("unapproved"):
        return "Unapproved"
    return "Approved" if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://[^/\s]+(/|$)", text) else "Invalid"


def has_usable_bundle(crd: Obj) -> bool:
    """Manifests often hold a placeholder until a CA injector fills in the conversion webhook's caBundle."""
    bundle = dig(crd, "spec", "conversion", "webhook", "clientConfig", "caBundle")
    return not bundle or b"-----BEGIN CERTIFICATE-----" in base64.b64decode(bundle)


def condition(kind: str, holds: bool, reason: str, message: str) -> Obj:
    return {"type": kind, "status": str(holds), "reason": reason, "message": message}


def with_conditions(status: Obj, conditions: Iterable[Obj], now: str) -> Obj:
    current = status.get("conditions")
    for each in conditions:
        current = with_condition(current, each, now)
    return {**status, "conditions": current}


def wanted_status(crd: Obj, others_in_group: Iterable[Obj], now: str) -> Obj:
    accepted, conflict = _accepted_names(crd, others_in_group)
    conditions = [condition("NamesAccepted", not conflict, *(conflict or ("NoConflicts", "no conflicts found")))]
    if not has_condition(crd, "Established"):
        conditions.append(condition("Established", *_establishment(crd, names_accepted=not conflict)))
    if is_protected(crd["spec"]["group"]):
        approval, text = approval_of(crd), annotations_of(crd).get(APPROVAL, "")
        message = f"approved in {text}" if approval == "Approved" else f"not approved: {quote(text)}"
        kind = "KubernetesAPIApprovalPolicyConformant"
        conditions.append(condition(kind, approval == "Approved", f"{approval}Annotation", message))
    return with_conditions({**crd.get("status", {}), "acceptedNames": accepted}, conditions, now)


def _establishment(crd: Obj, *, names_accepted: bool) -> tuple[bool, str, str]:
    if not names_accepted:
        return False, "NotAccepted", "not all names are accepted"
    if not has_usable_bundle(crd):
        return False, "InvalidCABundle", "The conversion webhook CABundle is invalid"
    return True, "InitialNamesAccepted", "the initial names have been accepted"


def _listed(names: Obj, key: str) -> list[str]:
    given = names.get(key)
    return given if isinstance(given, list) else [given] if given else []


def _accepted_names(crd: Obj, others: Iterable[Obj]) -> tuple[Obj, tuple[str, str] | None]:
    """With the reason and message of the last conflict, if any."""
    taken = {
        (pool, name)
        for other in others
        for key, pool in _NAME_POOLS.items()
        for name in _listed(other.get("status", {}).get("acceptedNames", {}), key)
    }
    asked, held = crd["spec"]["names"], crd.get("status", {}).get("acceptedNames", {})
    accepted: dict[str, Any] = {"plural": "", "kind": ""}
    conflict = None
    for key, pool in _NAME_POOLS.items():
        clashes = [name for name in _listed(asked, key) if (pool, name) in taken and name not in _listed(held, key)]
        if clashes:
            text = ", ".join(f"{quote(name)} is already in use" for name in clashes)
            conflict = f"{key[0].upper()}{key[1:]}Conflict", f"[{text}]" if len(clashes) > 1 else text
        if value := (held if clashes else asked).get(key):
            accepted[key] = value
    return accepted | {key: asked[key] for key in ("categories",) if key in asked}, conflict
