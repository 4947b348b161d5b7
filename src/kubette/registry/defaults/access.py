"""Defaults of RBAC bindings and token requests."""

from typing import Any

from kubette.registry.defaults import defaults_for

RBAC_GROUP = "rbac.authorization.k8s.io"


@defaults_for("rbac.v1.RoleRef")
def role_reference(reference: dict[str, Any]) -> None:
    reference["apiGroup"] = reference["apiGroup"] or RBAC_GROUP


@defaults_for("rbac.v1.Subject")
def subject(subject: dict[str, Any]) -> None:
    if subject["kind"] in ("User", "Group"):
        subject.setdefault("apiGroup", RBAC_GROUP)


@defaults_for("authentication.v1.TokenRequestSpec")
def token_request(spec: dict[str, Any]) -> None:
    if spec.get("expirationSeconds") is None:
        spec["expirationSeconds"] = 3600
