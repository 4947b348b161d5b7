"""Upstream's default plugins and NodeRestriction, under its names and in its order. Each gets only what it needs."""

from kubette.admission import certificates, classes, scheduling
from kubette.admission.dynamic.matching import Matcher
from kubette.admission.limit_ranges import LimitRanger
from kubette.admission.namespaces import NamespaceLifecycle
from kubette.admission.node_restriction import NodeRestriction
from kubette.admission.pod_security import PodSecurity
from kubette.admission.quotas import ResourceQuota
from kubette.admission.service_accounts import ServiceAccount
from kubette.api import resources
from kubette.api.client import Client
from kubette.registry.admission import Attributes, Plugin
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.catalog import Catalog
from kubette.registry.reader import Reader
from kubette.registry.webhooks import WebhookClient
from kubette.tasks import Scope


def default_plugins(
    reader: Reader, catalog: Catalog, authorizer: Authorizer, loopback: Client, webhooks: WebhookClient, scope: Scope
) -> list[Plugin]:
    matcher = Matcher(reader, catalog, authorizer)
    return [
        NamespaceLifecycle(reader),
        LimitRanger(reader),
        ServiceAccount(reader, scope.random("token volumes")),
        NodeRestriction(reader, authorizer),
        scheduling.TaintNodesByCondition(reader),
        PodSecurity(reader),
        scheduling.Priority(reader),
        scheduling.DefaultTolerationSeconds(reader),
        classes.DefaultStorageClass(reader),
        classes.StorageObjectInUseProtection(reader),
        classes.PersistentVolumeClaimResize(reader),
        scheduling.RuntimeClass(reader),
        certificates.CertificateApproval(reader, authorizer),
        certificates.CertificateSigning(reader, authorizer),
        certificates.CertificateSubjectRestriction(reader),
        classes.DefaultIngressClass(reader),
        MutatingAdmissionWebhook(matcher, webhooks, scope),
        ValidatingAdmissionPolicy(matcher, webhooks, scope),
        ValidatingAdmissionWebhook(matcher, webhooks, scope),
        ResourceQuota(reader, loopback),
    ]


class _DynamicPlugin(Plugin):
    """Its code is imported when the first webhook or policy is configured."""

    operations = ("CREATE", "UPDATE", "DELETE", "CONNECT")

    def __init__(self, matcher: Matcher, client: WebhookClient, scope: Scope) -> None:
        super().__init__(matcher.reader)
        self._matcher, self._client, self._scope = matcher, client, scope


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
