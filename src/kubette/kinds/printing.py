"""Small pieces of table cells and field selectors that several kinds share."""

from collections.abc import Callable, Sequence

from kubette.api.objects import Obj, dig
from kubette.registry.strategy import since


def text_at(*path: str) -> Callable[[Obj], str]:
    """A selectable field that is a string, empty when absent."""
    return lambda obj: dig(obj, *path) or ""


def age_of(obj: Obj, now: float) -> str:
    return since(obj["metadata"].get("creationTimestamp"), now)


def first_few(items: Sequence[str], *, empty: str, total: int | None = None) -> str:
    """Three items, and a count of the rest."""
    rest = (len(items) if total is None else total) - 3
    return ",".join(items[:3]) + (f" + {rest} more..." if rest > 0 else "") or empty


def balancer_addresses(service_or_ingress: Obj) -> list[str]:
    points = dig(service_or_ingress, "status", "loadBalancer", "ingress") or ()
    return sorted({point.get("ip") or point.get("hostname", "") for point in points} - {""})
