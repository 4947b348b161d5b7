"""All that is particular to each built-in kind: its defaults, validation, warnings and columns.

apps/v1 ReplicaSet is the class `ReplicaSetStrategy` in `kinds.apps.replica_set`. The package is the first word of the
group, or `core`. A large kind is a package, with the class in its module `strategy`. A version that differs from the
rest has its own class, such as `HorizontalPodAutoscalerV1Strategy`. No kind is imported until it is first used.
"""

import functools
import importlib
import re
from typing import Any

from kubette.api.resource import Resource
from kubette.registry.strategy import Strategy

# The lists and watches of these are more than their stored objects: converted, deprecated or made up.
READ_BY_OWN_STRATEGY = (
    "events.events.k8s.io",
    "horizontalpodautoscalers.autoscaling",
    "endpoints",
    "componentstatuses",
)
# These are variants of another kind, and live in its module.
_VARIANTS = {
    "Binding": "pod.binding",
    "ClusterRole": "role",
    "ClusterRoleBinding": "role_binding",
    "LocalSubjectAccessReview": "subject_access_review",
    "MutatingWebhookConfiguration": "webhook_configuration",
    "ResourceClaimTemplate": "resource_claim",
    "SelfSubjectAccessReview": "subject_access_review",
    "SelfSubjectRulesReview": "subject_access_review",
    "SelfSubjectReview": "token_review",
    "ValidatingWebhookConfiguration": "webhook_configuration",
    "VolumeAttributesClass": "storage_class",
}


@functools.cache
def strategy_class(resource: Resource[Any]) -> type[Strategy]:
    kind, group = resource.kind, resource.group.partition(".")[0] or "core"
    file = _VARIANTS.get(kind) or re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind).lower()
    module = importlib.import_module(f"{__name__}.{group}.{file}")
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{module.__name__}.strategy")
    versioned = getattr(module, f"{kind}{resource.version.title()}Strategy", None)
    found: type[Strategy] = versioned or getattr(module, f"{kind}Strategy")
    return found
