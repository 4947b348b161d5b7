"""ClusterRoleBinding: gives a ClusterRole in every namespace."""

from kubette.kinds.rbac.role_binding import RoleBindingStrategy


class ClusterRoleBindingStrategy(RoleBindingStrategy):
    role_kinds = ("ClusterRole",)
