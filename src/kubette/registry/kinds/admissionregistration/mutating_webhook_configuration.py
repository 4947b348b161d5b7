"""MutatingWebhookConfiguration."""

from kubette.registry.kinds.admissionregistration.validating_webhook_configuration import (
    ValidatingWebhookConfigurationRules,
)


class MutatingWebhookConfigurationRules(ValidatingWebhookConfigurationRules):
    """Only reinvocationPolicy sets it apart, and that is checked wherever it appears."""
