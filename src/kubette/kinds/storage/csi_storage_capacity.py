"""CSIStorageCapacity: how much one class can provide in one part of the cluster."""

from collections.abc import Iterator

from kubette.api import names
from kubette.api.objects import EMPTY, Obj
from kubette.kinds.core.pod.scheduling import node_label_warnings, node_term_warnings
from kubette.registry import checks, metadata
from kubette.registry.checks import Errors
from kubette.registry.strategy import Strategy


class CSIStorageCapacityStrategy(Strategy):
    unconditional_update = False

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        yield from metadata.validate_selector(obj.get("nodeTopology"), "nodeTopology")
        yield from checks.follows(names.dns_subdomain, obj["storageClassName"], "storageClassName")
        yield from checks.non_negative_quantity(obj.get("capacity"), "capacity")
        if old:
            for key in ("nodeTopology", "storageClassName"):
                yield from checks.immutable(obj.get(key), old.get(key), key)

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        topology = obj.get("nodeTopology", EMPTY)
        yield from node_term_warnings(topology, "nodeTopology")
        for key in topology.get("matchLabels", ()):
            yield from node_label_warnings(key, f"nodeTopology.matchLabels.{key}")
