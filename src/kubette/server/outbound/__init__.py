"""Calls that the API server makes: webhooks, aggregated APIs and proxies."""
