"""ClusterRoleBinding: gives a ClusterRole in every namespace."""

from kubette.registry.kinds.rbac.role_binding import RoleBindingRules


class ClusterRoleBindingRules(RoleBindingRules):
    role_kinds = ("ClusterRole",)
