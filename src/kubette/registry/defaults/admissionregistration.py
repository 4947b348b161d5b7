"""Defaults of webhook configurations and admission policies."""

from kubette.registry.defaults.constants import fill_defaults

_MATCHING = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
_WEBHOOK = {**_MATCHING, "failurePolicy": "Fail", "timeoutSeconds": 10}

fill_defaults(
    {
        "admissionregistration.v1.ValidatingWebhook": _WEBHOOK,
        "admissionregistration.v1.MutatingWebhook": {**_WEBHOOK, "reinvocationPolicy": "Never"},
        "admissionregistration.v1.RuleWithOperations": {"scope": "*"},
        "admissionregistration.v1.NamedRuleWithOperations": {"scope": "*"},
        "admissionregistration.v1.MatchResources": _MATCHING,
        "admissionregistration.v1.ValidatingAdmissionPolicySpec": {"failurePolicy": "Fail"},
    }
)
