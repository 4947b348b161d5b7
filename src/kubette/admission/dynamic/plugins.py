"""The three plugins. They import nothing until something is configured."""

from kubette.api.resources import (
    MUTATING_WEBHOOK_CONFIGURATIONS,
    VALIDATING_ADMISSION_POLICY_BINDINGS,
    VALIDATING_WEBHOOK_CONFIGURATIONS,
)
from kubette.registry.admission import Attributes, Plugin

_EVERY_OPERATION = ("CREATE", "UPDATE", "DELETE", "CONNECT")


class MutatingWebhooks(Plugin):
    needs = MUTATING_WEBHOOK_CONFIGURATIONS.qualified_name
    operations = _EVERY_OPERATION

    async def mutate(self, attributes: Attributes) -> None:
        if configurations := self.cache.in_namespace(self.needs):
            from kubette.admission.dynamic import webhooks

            await webhooks.mutate(attributes, configurations)


class ValidatingPolicies(Plugin):
    needs = VALIDATING_ADMISSION_POLICY_BINDINGS.qualified_name
    operations = _EVERY_OPERATION

    async def validate(self, attributes: Attributes) -> None:
        if bindings := self.cache.in_namespace(self.needs):
            from kubette.admission.dynamic import policies

            await policies.validate(attributes, bindings)


class ValidatingWebhooks(Plugin):
    needs = VALIDATING_WEBHOOK_CONFIGURATIONS.qualified_name
    operations = _EVERY_OPERATION

    async def validate(self, attributes: Attributes) -> None:
        if configurations := self.cache.in_namespace(self.needs):
            from kubette.admission.dynamic import webhooks

            await webhooks.validate(attributes, configurations)
