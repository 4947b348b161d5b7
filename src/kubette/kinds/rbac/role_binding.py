"""RoleBinding and ClusterRoleBinding: they give a role to users, groups and service accounts."""

from collections.abc import Iterator, Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj, name_of
from kubette.api.resource import Resource
from kubette.kinds.printing import age_of
from kubette.kinds.rbac import escalation
from kubette.kinds.rbac.role import rbac_name
from kubette.registry import checks
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.decoding import Defaults
from kubette.registry.strategy import Cells, Context, Strategy

RBAC_GROUP = "rbac.authorization.k8s.io"
_SUBJECT_GROUPS = {"ServiceAccount": "", "User": RBAC_GROUP, "Group": RBAC_GROUP}
DEFAULTS = Defaults()


@DEFAULTS.of("rbac.v1.RoleRef")
def _default_role_reference(reference: dict[str, Any]) -> None:
    reference["apiGroup"] = reference["apiGroup"] or RBAC_GROUP


@DEFAULTS.of("rbac.v1.Subject")
def _default_subject(subject: dict[str, Any]) -> None:
    if subject["kind"] in ("User", "Group"):
        subject.setdefault("apiGroup", RBAC_GROUP)


class RoleBindingStrategy(Strategy):
    name_rule = staticmethod(rbac_name)
    create_on_update = True
    role_kinds: Sequence[str] = ("Role", "ClusterRole")
    defaults = DEFAULTS

    def __init__(self, resource: Resource[Any], authorizer: Authorizer) -> None:
        super().__init__(resource)
        self.authorizer = authorizer

    async def authorize_write(self, context: Context, obj: Obj, old: Obj | None) -> None:
        escalation.check_binding(self.authorizer, context, obj, old)

    def validate(self, obj: Obj, old: Obj | None) -> Iterator[FieldError]:
        reference = obj["roleRef"]
        if reference["apiGroup"] != RBAC_GROUP:
            yield FieldError.not_supported("roleRef.apiGroup", reference["apiGroup"], [RBAC_GROUP])
        if reference["kind"] not in self.role_kinds:
            yield FieldError.not_supported("roleRef.kind", reference["kind"], self.role_kinds)
        if not reference["name"]:
            yield FieldError.required("roleRef.name")
        yield from checks.follows(names.path_segment, reference["name"], "roleRef.name")
        for index, subject in enumerate(obj.get("subjects", ())):
            yield from self._validate_subject(subject, f"subjects[{index}]")
        if old and reference != old["roleRef"]:
            yield FieldError.invalid("roleRef", reference, "cannot change roleRef")

    def _validate_subject(self, subject: Obj, path: str) -> Iterator[FieldError]:
        kind, name, group = subject["kind"], subject["name"], subject.get("apiGroup", "")
        if not name:
            yield FieldError.required(f"{path}.name")
        elif kind == "ServiceAccount":
            yield from checks.follows(names.dns_subdomain, name, f"{path}.name")
        if kind not in _SUBJECT_GROUPS:
            yield FieldError.not_supported(f"{path}.kind", kind, _SUBJECT_GROUPS)
        elif group != _SUBJECT_GROUPS[kind]:
            yield FieldError.not_supported(f"{path}.apiGroup", group, [_SUBJECT_GROUPS[kind]])
        if kind == "ServiceAccount" and not self.resource.namespaced and "namespace" not in subject:
            yield FieldError.required(f"{path}.namespace")

    def cells(self, obj: Obj, now: float) -> Cells:
        subjects: dict[str, list[str]] = {"User": [], "Group": [], "ServiceAccount": []}
        for subject in obj.get("subjects", ()):
            prefix = f"{subject.get('namespace', '')}/" if subject["kind"] == "ServiceAccount" else ""
            subjects[subject["kind"]].append(prefix + subject["name"])
        role = f"{obj['roleRef']['kind']}/{obj['roleRef']['name']}"
        return [name_of(obj), role, age_of(obj, now), *map(", ".join, subjects.values())]


class ClusterRoleBindingStrategy(RoleBindingStrategy):
    role_kinds = ("ClusterRole",)
