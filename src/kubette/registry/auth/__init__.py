"""Who may do what: RBAC, escalation checks and service-account tokens."""
