"""MutatingWebhookConfiguration."""

from kubette.kinds.admissionregistration.validating_webhook_configuration import ValidatingWebhookConfigurationStrategy


class MutatingWebhookConfigurationStrategy(ValidatingWebhookConfigurationStrategy):
    """Only reinvocationPolicy sets it apart, and that is checked wherever it appears."""
