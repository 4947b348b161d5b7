"""Bootstrap tokens, with which a new kubelet asks for its certificate. Each is a Secret in kube-system."""

import base64
import math

from kubette.api.objects import Obj, dig, namespace_of
from kubette.api.times import parse_time

NAMESPACE, SECRET_TYPE, NAME_PREFIX = "kube-system", "bootstrap.kubernetes.io/token", "bootstrap-token-"
GROUP = "system:bootstrappers"


def is_token(secret: Obj) -> bool:
    return secret.get("type") == SECRET_TYPE and namespace_of(secret) == NAMESPACE


def field_of(secret: Obj, key: str) -> str:
    return base64.b64decode(dig(secret, "data", key) or "").decode(errors="replace")


def expiry_of(secret: Obj) -> float:
    """A token without an expiration lasts for ever, and one with an unreadable expiration has expired."""
    if not (text := field_of(secret, "expiration")):
        return math.inf
    try:
        return parse_time(text)
    except ValueError:
        return -math.inf
