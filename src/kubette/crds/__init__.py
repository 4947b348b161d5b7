"""Custom resources: serving what CRDs define, with their schemas, rules, columns and conversions."""

from kubette.api.objects import Obj, labels_of

AUTOMANAGED = "kube-aggregator.kubernetes.io/automanaged"


def is_for_crds(api_service: Obj) -> bool:
    """Whether the server registered this APIService for a version that CRDs serve."""
    return labels_of(api_service).get(AUTOMANAGED) == "true"
