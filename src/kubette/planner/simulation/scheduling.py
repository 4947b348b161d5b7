"""Fits the scheduler's configuration to what a plan can know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kubette.api.objects import Obj
from kubette.api.pods import node_name_of
from kubette.api.resources import DEVICE_CLASSES, PODS, RESOURCE_CLAIM_TEMPLATES, RESOURCE_CLAIMS, RESOURCE_SLICES
from kubette.formats.files import FilePath
from kubette.planner.dumps.dump import WORKLOADS, Dump, template_of
from kubette.planner.dumps.notes import Gap
from kubette.scheduler.config.loading import ProfileConfig, SchedulerConfig, default_config, load_config

EXTENDERS = Gap(
    "The scheduler's configuration names extenders, which may refuse nodes and which a plan never calls",
    "Take them out of the configuration if they bear on none of these pods.",
    is_in_dump=False,
)
NO_DEVICES = Gap(
    "Pods claim devices, which are not counted since the dump lacks these kinds",
    "Add the output of `kubectl get deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates -A -o json`.",
)


class Scheduling(NamedTuple):
    config: SchedulerConfig
    extenders: Sequence[str]  # the URLs of those that were taken out
    missing_device_kinds: Sequence[str]  # if there are any, claims for devices are ignored


def scheduling_for(dump: Dump, given: FilePath | Obj | None, incoming: Sequence[Obj] = ()) -> Scheduling:
    """Raises `InputError`."""
    config = default_config() if given is None else load_config(given)
    missing = [] if dump.is_declared_whole else list(_missing_device_kinds(dump, incoming))
    profiles = tuple(map(_without_devices, config.profiles)) if missing else config.profiles
    urls = [each.url_prefix for each in config.extenders]
    return Scheduling(replace(config, profiles=profiles, extenders=()), urls, missing)


def _missing_device_kinds(dump: Dump, incoming: Sequence[Obj]) -> Iterator[str]:
    kinds = {resource.kind for resource in (PODS, *WORKLOADS)}
    users = [obj for resource in (PODS, *WORKLOADS) for obj in dump[resource].values()]
    users += [obj for obj in incoming if obj["kind"] in kinds]
    claimants = [user for user in users if "resourceClaims" in template_of(user)["spec"]]
    entries = [entry for user in claimants for entry in template_of(user)["spec"]["resourceClaims"]]
    are_running = any(user["kind"] == "Pod" and node_name_of(user) for user in claimants)
    for resource, is_needed in (
        (DEVICE_CLASSES, entries),
        (RESOURCE_SLICES, entries),
        (RESOURCE_CLAIMS, are_running or any("resourceClaimName" in entry for entry in entries)),
        (RESOURCE_CLAIM_TEMPLATES, any("resourceClaimTemplateName" in entry for entry in entries)),
    ):
        if is_needed and not dump.has_listed(resource) and all(obj["kind"] != resource.kind for obj in incoming):
            yield resource.kind


def _without_devices(profile: ProfileConfig) -> ProfileConfig:
    kept = {
        point: tuple(name for name in names if name != "DynamicResources") for point, names in profile.plugins.items()
    }
    return replace(profile, plugins=kept)
