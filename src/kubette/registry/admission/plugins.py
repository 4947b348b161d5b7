"""Upstream's default plugins, in its order."""

from kubette.registry.admission.chain import Plugin

PLUGINS: list[type[Plugin]] = []
