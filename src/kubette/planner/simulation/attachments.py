"""Tells when a pod would wait for a disk that another node has attached, which the scheduler does not look at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from kubette.api.objects import Key, Obj, dig, key_of, key_text, name_of, uid_of
from kubette.api.pods import is_finished, node_name_of
from kubette.planner.dumps.assumed_storage import claims_named_by
from kubette.store.cache import Cache

_IN_TREE_DISKS = {
    "awsElasticBlockStore",
    "gcePersistentDisk",
    "azureDisk",
    "cinder",
    "vsphereVolume",
    "iscsi",
    "rbd",
    "fc",
}


class Attachments:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._users: defaultdict[Key, dict[str, Key]] = defaultdict(dict)  # of each claim: the pods that have started
        for pod in cache.list("pods"):
            if node_name_of(pod) and pod["status"].get("phase") == "Running":
                self.attach(pod)
        # These work on several nodes in the dump, whatever their access modes say.
        self._shared = {key for key in self._users if len({node_name_of(pod) for pod in self._holders(key)}) > 1}

    def attach(self, pod: Obj) -> None:
        for key in claims_named_by(pod):
            self._users[key][uid_of(pod)] = key_of(pod)

    def obstacle(self, pod: Obj) -> str:
        """Why the pod cannot start yet, or nothing."""
        for key in claims_named_by(pod):
            other = next((each for each in self._holders(key) if node_name_of(each) != node_name_of(pod)), None)
            if other and key not in self._shared and self._is_exclusive(key):
                return (
                    f"it is bound to {node_name_of(pod)}, and waits for the ReadWriteOnce volume of {key_text(key)}, "
                    f"which {name_of(other)} holds on {node_name_of(other)}"
                )
        return ""

    def _holders(self, claim: Key) -> Iterator[Obj]:
        for uid, key in self._users[claim].items():
            if (pod := self._cache.get("pods", *key)) and uid_of(pod) == uid and not is_finished(pod):
                yield pod

    def _is_exclusive(self, claim: Key) -> bool:
        name = dig(self._cache.get("persistentvolumeclaims", *claim), "spec", "volumeName")
        spec = dig(self._cache.get("persistentvolumes", "", name or ""), "spec")
        if not spec or {"ReadWriteMany", "ReadOnlyMany"}.intersection(spec.get("accessModes", ())):
            return False
        if "csi" not in spec:
            return not _IN_TREE_DISKS.isdisjoint(spec)
        driver = self._cache.get("csidrivers.storage.k8s.io", "", spec["csi"]["driver"])
        return dig(driver, "spec", "attachRequired") is not False
