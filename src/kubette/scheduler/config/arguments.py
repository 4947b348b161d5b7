"""The arguments of the built-in plugins, as a KubeSchedulerConfiguration gives them, and their rules."""

from __future__ import annotations

import itertools
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from kubette.api import names

Percentage = Annotated[int, Meta(ge=0, le=100)]
Natural = Annotated[int, Meta(ge=0)]
Policy = Literal["Honor", "Ignore"]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="camel", omit_defaults=True):
    """A ValueError from `__post_init__` is reported with the section's place in the file."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class Arguments(Section, frozen=True):
    api_version: Literal["kubescheduler.config.k8s.io/v1"] | None = None
    kind: str | None = None


class DefaultPreemptionArgs(Arguments, frozen=True):
    min_candidate_nodes_percentage: Percentage = 10
    min_candidate_nodes_absolute: Natural = 100

    def __post_init__(self) -> None:
        some = self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute
        require(some, "minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be zero")


class DynamicResourcesArgs(Arguments, frozen=True):
    filter_timeout: str = "10s"


class InterPodAffinityArgs(Arguments, frozen=True):
    hard_pod_affinity_weight: Percentage = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class Expression(Section, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator in ("Gt", "Lt"):
            whole = len(self.values) == 1 and self.values[0].removeprefix("-").isdecimal()
            require(whole, f"{self.operator} takes exactly one integer")
        else:
            takes_values = self.operator in ("In", "NotIn")
            require(
                bool(self.values) == takes_values, f"{self.operator} takes {'some' if takes_values else 'no'} values"
            )


class NodeSelectorTerm(Section, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    def __post_init__(self) -> None:
        by_name = all(each.key == "metadata.name" and each.operator in ("In", "NotIn") for each in self.match_fields)
        require(by_name, "matchFields supports only metadata.name, with In or NotIn")


class NodeSelector(Section, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...]


class Preference(Section, frozen=True):
    weight: Percentage
    preference: NodeSelectorTerm


class AddedAffinity(Section, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Preference, ...] = ()


class NodeAffinityArgs(Arguments, frozen=True):
    added_affinity: AddedAffinity = AddedAffinity()


class WeightedResource(Section, frozen=True):
    name: str
    weight: Percentage = 1  # 0 also means 1


CPU_AND_MEMORY = (WeightedResource("cpu"), WeightedResource("memory"))


class NodeResourcesBalancedAllocationArgs(Arguments, frozen=True):
    resources: tuple[WeightedResource, ...] = ()

    def __post_init__(self) -> None:
        require(len({each.name for each in self.resources}) == len(self.resources), "a resource is listed twice")
        require(all(each.weight <= 1 for each in self.resources), "each resource's weight must be 1")


class ShapePoint(Section, frozen=True):
    utilization: Percentage = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class Ratio(Section, frozen=True):
    shape: Annotated[tuple[ShapePoint, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        rising = all(left.utilization < right.utilization for left, right in itertools.pairwise(self.shape))
        require(rising, "utilization values must be sorted in increasing order")


class ScoringStrategy(Section, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[WeightedResource, ...] = ()
    requested_to_capacity_ratio: Ratio | None = None

    def __post_init__(self) -> None:
        shaped = self.type != "RequestedToCapacityRatio" or self.requested_to_capacity_ratio
        require(shaped, "RequestedToCapacityRatio needs requestedToCapacityRatio.shape")


class NodeResourcesFitArgs(Arguments, frozen=True):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy()

    def __post_init__(self) -> None:
        for name in self.ignored_resources + self.ignored_resource_groups:
            require(not names.qualified_name(name), f"{name!r} cannot name a resource or a group of them")
        require(all("/" not in group for group in self.ignored_resource_groups), "a resource group cannot contain '/'")


class DefaultConstraint(Section, frozen=True):
    """It has no labelSelector: that comes from each pod's Services and controller."""

    max_skew: Annotated[int, Meta(ge=1)]
    topology_key: Annotated[str, Meta(min_length=1)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: Annotated[int, Meta(ge=1)] = 1
    node_affinity_policy: Policy = "Honor"
    node_taints_policy: Policy = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class PodTopologySpreadArgs(Arguments, frozen=True):
    default_constraints: tuple[DefaultConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    def __post_init__(self) -> None:
        given = self.default_constraints
        require(self.defaulting_type == "List" or not given, "defaultConstraints needs defaultingType: List")
        distinct = {(each.topology_key, each.when_unsatisfiable) for each in given}
        require(len(distinct) == len(given), "two defaultConstraints have the same topologyKey and whenUnsatisfiable")


class VolumeBindingArgs(Arguments, frozen=True):
    bind_timeout_seconds: Natural = 600
