"""The three plugins. They see every write, so until something is configured they only look, and import nothing."""

from kubette.api.resources import (
    MUTATING_WEBHOOK_CONFIGURATIONS,
    VALIDATING_ADMISSION_POLICY_BINDINGS,
    VALIDATING_WEBHOOK_CONFIGURATIONS,
)
from kubette.registry.admission.chain import Attempt, Plugin

_EVERY_OPERATION = ("CREATE", "UPDATE", "DELETE", "CONNECT")


class MutatingWebhooks(Plugin):
    operations = _EVERY_OPERATION

    async def mutate(self, attempt: Attempt) -> None:
        if configurations := self.cache.in_namespace(MUTATING_WEBHOOK_CONFIGURATIONS.qualified_name):
            from kubette.registry.admission.dynamic import webhooks

            await webhooks.mutate(attempt, configurations)


class ValidatingPolicies(Plugin):
    operations = _EVERY_OPERATION

    async def validate(self, attempt: Attempt) -> None:
        if bindings := self.cache.in_namespace(VALIDATING_ADMISSION_POLICY_BINDINGS.qualified_name):
            from kubette.registry.admission.dynamic import policies

            await policies.validate(attempt, bindings)


class ValidatingWebhooks(Plugin):
    operations = _EVERY_OPERATION

    async def validate(self, attempt: Attempt) -> None:
        if configurations := self.cache.in_namespace(VALIDATING_WEBHOOK_CONFIGURATIONS.qualified_name):
            from kubette.registry.admission.dynamic import webhooks

            await webhooks.validate(attempt, configurations)
