"""Where a WaitForFirstConsumer PVC could get storage: from free PersistentVolumes, or by provisioning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kubette.api import quantities
from kubette.api.memo import by_identity
from kubette.api.objects import EMPTY, dig, is_terminating, key_of, labels_of
from kubette.api.resources import (
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
)
from kubette.api.selectors import Requirement, Selector
from kubette.api.types import CSIStorageCapacity, NodeSelector, PersistentVolume, PersistentVolumeClaim, StorageClass
from kubette.api.volumes import BIND_COMPLETED, by_claim_ref, capacity_of, is_reserved_for, request_of, storage_class_of
from kubette.client.informer import Informers
from kubette.scheduler.plugins.volumes.assumed import AssumeCache
from kubette.scheduler.state.terms import NodeTerm, NodeTerms, node_terms

NO_PROVISIONER = "kubernetes.io/no-provisioner"
ANYWHERE: NodeTerms = (NodeTerm(()),)


class VolumeOptions(NamedTuple):
    claim: PersistentVolumeClaim
    volumes: Sequence[PersistentVolume]  # the smallest first
    provisioned_on: NodeTerms
    with_capacity_on: NodeTerms


def is_bound(claim: PersistentVolumeClaim) -> bool:
    return bool(claim["spec"].get("volumeName")) and BIND_COMPLETED in claim["metadata"].get("annotations", EMPTY)


def size_of(claim: PersistentVolumeClaim) -> int:
    return quantities.value(request_of(claim))


def node_terms_of(volume: PersistentVolume) -> NodeTerms:
    required = dig(volume, "spec", "nodeAffinity", "required")
    return ANYWHERE if required is None else _label_terms(required)


@by_identity
def _label_terms(required: NodeSelector) -> NodeTerms:
    """A volume's affinity goes by labels alone."""
    return tuple(NodeTerm(term.labels) for term in node_terms(required))


def _class_or_claim(volume: PersistentVolume) -> list[object]:
    """A claim need only look at the free volumes of its class and at those reserved for it."""
    return [*by_claim_ref(volume)] or [storage_class_of(volume)]


def _class_name(capacity: CSIStorageCapacity) -> list[str]:
    return [capacity["storageClassName"]]


class Storage:
    def __init__(self, informers: Informers) -> None:
        self.volumes = AssumeCache(informers[PERSISTENT_VOLUMES])
        self.claims = AssumeCache(informers[PERSISTENT_VOLUME_CLAIMS])
        self.classes, self._drivers = informers[STORAGE_CLASSES], informers[CSI_DRIVERS]
        self._by_class_or_claim = informers[PERSISTENT_VOLUMES].index(_class_or_claim)
        self._capacities = informers[CSI_STORAGE_CAPACITIES].index(_class_name)

    def options_for(self, claim: PersistentVolumeClaim, *, provision_only: bool) -> VolumeOptions:
        storage_class = self.classes.get("", storage_class_of(claim)) or {}
        volumes = [] if provision_only else self._volumes_for(claim)
        if storage_class.get("provisioner", NO_PROVISIONER) == NO_PROVISIONER:
            return VolumeOptions(claim, volumes, (), ())
        return VolumeOptions(claim, volumes, _topologies(storage_class), self._with_capacity(claim, storage_class))

    def _volumes_for(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        spec, size, class_name = claim["spec"], size_of(claim), storage_class_of(claim)
        selector = Selector.from_spec(spec.get("selector", EMPTY))
        free = []
        for volume in map(
            self.volumes.latest, self._by_class_or_claim[key_of(claim)] + self._by_class_or_claim[class_name]
        ):
            offer = volume["spec"]
            if (
                capacity_of(volume) < size
                or is_terminating(volume)
                or storage_class_of(volume) != class_name
                or offer.get("volumeMode", "Filesystem") != spec.get("volumeMode", "Filesystem")
                or offer.get("volumeAttributesClassName", "") != spec.get("volumeAttributesClassName", "")
            ):
                continue
            if "claimRef" in offer:
                if is_reserved_for(volume, claim):
                    return [volume]
            elif (
                volume.get("status", EMPTY).get("phase") == "Available"
                and selector.matches(labels_of(volume))
                and all(mode in offer.get("accessModes", ()) for mode in spec.get("accessModes", ()))
            ):
                free.append(volume)
        return sorted(free, key=capacity_of)

    def _with_capacity(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> NodeTerms:
        driver = self._drivers.get("", storage_class["provisioner"])
        if not dig(driver, "spec", "storageCapacity"):
            return ANYWHERE
        terms = []
        for capacity in self._capacities[storage_class["metadata"]["name"]]:
            largest = capacity.get("maximumVolumeSize", capacity.get("capacity"))
            if "nodeTopology" in capacity and largest is not None and quantities.value(largest) >= size_of(claim):
                terms.append(NodeTerm(Selector.from_spec(capacity["nodeTopology"]).requirements))
        return tuple(terms)


def _topologies(storage_class: StorageClass) -> NodeTerms:
    if not (allowed := storage_class.get("allowedTopologies")):
        return ANYWHERE
    return tuple(
        NodeTerm(tuple(Requirement(each["key"], "In", tuple(each["values"])) for each in expressions))
        for term in allowed
        if (expressions := term.get("matchLabelExpressions"))
    )
