"""Upstream's default plugins and NodeRestriction, under its names and in its order. Each gets only what it needs."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from kubette.admission import certificates, classes, scheduling
from kubette.admission.dynamic.matching import Matcher
from kubette.admission.limit_ranges import LimitRanger
from kubette.admission.namespaces import NamespaceLifecycle
from kubette.admission.node_restriction import NodeRestriction
from kubette.admission.pod_security import PodSecurity
from kubette.admission.quotas import ResourceQuota
from kubette.admission.service_accounts import ServiceAccount
from kubette.api import resources
from kubette.registry.admission import Attributes, Plugin
from kubette.registry.webhooks import WebhookClient
from kubette.tasks import Scope


class _DynamicPlugin(Plugin):
    """Its code is imported when the first webhook or policy is configured."""

    operations = ("CREATE", "UPDATE", "DELETE", "CONNECT")

    def __init__(self, matcher: Matcher, webhooks: WebhookClient, scope: Scope) -> None:
        super().__init__(matcher.reader)
        self._matcher, self._client, self._scope = matcher, webhooks, scope


class MutatingAdmissionWebhook(_DynamicPlugin):
    needs = resources.MUTATING_WEBHOOK_CONFIGURATIONS.qualified_name

    async def mutate(self, attributes: Attributes) -> None:
        from kubette.admission.dynamic import webhooks

        await webhooks.mutate(self._matcher, self._client, attributes, self.reader.in_namespace(self.needs))


class ValidatingAdmissionPolicy(_DynamicPlugin):
    needs = resources.VALIDATING_ADMISSION_POLICY_BINDINGS.qualified_name

    async def validate(self, attributes: Attributes) -> None:
        from kubette.admission.dynamic import policies

        await policies.validate(self._matcher, attributes, self.reader.in_namespace(self.needs))


class ValidatingAdmissionWebhook(_DynamicPlugin):
    needs = resources.VALIDATING_WEBHOOK_CONFIGURATIONS.qualified_name

    async def validate(self, attributes: Attributes) -> None:
        from kubette.admission.dynamic import webhooks

        configurations = self.reader.in_namespace(self.needs)
        await webhooks.validate(self._matcher, self._client, self._scope, attributes, configurations)


_PLUGINS: tuple[type[Plugin], ...] = (
    NamespaceLifecycle,
    LimitRanger,
    ServiceAccount,
    NodeRestriction,
    scheduling.TaintNodesByCondition,
    PodSecurity,
    scheduling.Priority,
    scheduling.DefaultTolerationSeconds,
    classes.DefaultStorageClass,
    classes.StorageObjectInUseProtection,
    classes.PersistentVolumeClaimResize,
    scheduling.RuntimeClass,
    certificates.CertificateApproval,
    certificates.CertificateSigning,
    certificates.CertificateSubjectRestriction,
    classes.DefaultIngressClass,
    MutatingAdmissionWebhook,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
    ResourceQuota,
)
PLUGIN_NAMES = [plugin.__name__ for plugin in _PLUGINS]


def build_plugins(offered: Mapping[str, Any], disabled: Collection[str]) -> list[Plugin]:
    """A plugin gets those of the `offered` things that its constructor names."""
    matcher = Matcher(offered["reader"], offered["catalog"], offered["authorizer"], offered["scope"])
    offered = {**offered, "matcher": matcher}
    enabled = (plugin for plugin in _PLUGINS if plugin.__name__ not in disabled)
    return [plugin(**{name: offered[name] for name in inspect.signature(plugin).parameters}) for plugin in enabled]
