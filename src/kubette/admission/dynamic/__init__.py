"""Admission that users configure: webhooks and validating policies."""
