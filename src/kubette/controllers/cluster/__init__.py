"""Keeps namespaces furnished and policies current: accounts, certificates, roles, quotas and budgets."""
