"""Webhook configurations, admission policies and their bindings. `registry.admission` acts on them."""
