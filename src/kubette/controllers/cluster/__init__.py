"""ServiceAccounts, certificates, ClusterRoles, ResourceQuotas and PodDisruptionBudgets."""
