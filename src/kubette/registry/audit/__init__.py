"""The audit log, in the format of audit.k8s.io/v1."""
