"""Authentication: certificates, service account tokens and impersonation."""
