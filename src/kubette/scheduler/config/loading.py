"""Reads a KubeSchedulerConfiguration, and works out which plugins each profile runs at each extension point."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kubette.api.errors import InputError
from kubette.api.pods import is_extended_resource
from kubette.api.times import parse_duration
from kubette.client.election import LeaseOptions
from kubette.formats.files import read_documents
from kubette.scheduler.config.arguments import Natural, NodeResourcesFitArgs, Percentage, Section, require
from kubette.scheduler.config.catalog import BUILT_IN, POINTS, points_of

API_VERSION, KIND = "kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration"
DEFAULT_NAME = "default-scheduler"
Positive = Annotated[int, Meta(ge=1, le=2**31)]


def seconds(duration: str) -> float:
    try:
        amount = parse_duration(duration)
    except ValueError:
        amount = -1
    require(amount >= 0, f"{duration!r} is not a duration such as 15s")
    return amount


def _require_distinct(names: Iterable[str], what: str) -> None:
    seen = set()
    for name in names:
        require(name not in seen, f"{what} {name!r} is listed twice")
        seen.add(name)


class LeaderElection(Section, frozen=True):
    leader_elect: bool = True
    lease_duration: str = "15s"
    renew_deadline: str = "10s"
    retry_period: str = "2s"
    resource_lock: Literal["leases"] = "leases"
    resource_name: str = ""
    resource_namespace: str = "kube-system"

    def __post_init__(self) -> None:
        ordered = seconds(self.lease_duration) > seconds(self.renew_deadline) > seconds(self.retry_period) > 0
        require(ordered, "leaseDuration must exceed renewDeadline, which must exceed retryPeriod")


class _Connection(Section, frozen=True):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: float = 0
    burst: Natural = 0


class _Named(Section, frozen=True):
    name: str
    weight: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class _PluginSet(Section, frozen=True):
    enabled: tuple[_Named, ...] = ()
    disabled: tuple[_Named, ...] = ()

    def __post_init__(self) -> None:
        _require_distinct((each.name for each in self.enabled), "plugin")


class _Plugins(Section, frozen=True):
    multi_point: _PluginSet = _PluginSet()
    pre_enqueue: _PluginSet = _PluginSet()
    queue_sort: _PluginSet = _PluginSet()
    pre_filter: _PluginSet = _PluginSet()
    filter: _PluginSet = _PluginSet()
    post_filter: _PluginSet = _PluginSet()
    pre_score: _PluginSet = _PluginSet()
    score: _PluginSet = _PluginSet()
    reserve: _PluginSet = _PluginSet()
    permit: _PluginSet = _PluginSet()
    pre_bind: _PluginSet = _PluginSet()
    bind: _PluginSet = _PluginSet()
    post_bind: _PluginSet = _PluginSet()


class _PluginConfig(Section, frozen=True):
    name: str
    args: dict[str, Any] = {}


class _Profile(Section, frozen=True):
    scheduler_name: str = ""
    percentage_of_nodes_to_score: Percentage = 0
    plugins: _Plugins = _Plugins()
    plugin_config: tuple[_PluginConfig, ...] = ()

    def __post_init__(self) -> None:
        _require_distinct((each.name for each in self.plugin_config), "pluginConfig")


class ExtenderTls(Section, frozen=True):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: str = ""
    key_data: str = ""
    ca_data: str = ""


class ManagedResource(Section, frozen=True):
    name: str
    ignored_by_scheduler: bool = False

    def __post_init__(self) -> None:
        require(is_extended_resource(self.name), f"{self.name!r} is not the name of an extended resource")


class ExtenderConfig(Section, frozen=True):
    url_prefix: Annotated[str, Meta(pattern="^https?://.")]
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    enable_https: bool = msgspec.field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls = ExtenderTls()
    http_timeout: str = "0s"
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    def __post_init__(self) -> None:
        seconds(self.http_timeout)
        require(
            self.weight > 0 or not self.prioritize_verb, "an extender with a prioritizeVerb needs a positive weight"
        )


class _Document(Section, frozen=True):
    api_version: Literal["kubescheduler.config.k8s.io/v1"]
    kind: Literal["KubeSchedulerConfiguration"]
    profiles: tuple[_Profile, ...] = ()
    pod_initial_backoff_seconds: Positive = 1
    pod_max_backoff_seconds: Positive = 10
    leader_election: LeaderElection = LeaderElection()
    client_connection: _Connection = _Connection()
    extenders: tuple[ExtenderConfig, ...] = ()
    # These tune upstream's process and change no decision, except that it scores fewer nodes than all.
    percentage_of_nodes_to_score: Percentage = 0
    parallelism: Positive = 16
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    delay_cache_until_active: bool = False

    def __post_init__(self) -> None:
        require(sum(bool(each.bind_verb) for each in self.extenders) < 2, "only one extender may have a bindVerb")
        _require_distinct((one.name for each in self.extenders for one in each.managed_resources), "managed resource")
        ordered = self.pod_max_backoff_seconds >= self.pod_initial_backoff_seconds
        require(ordered, "podMaxBackoffSeconds must be at least podInitialBackoffSeconds")
        named = len(self.profiles) < 2 or all(profile.scheduler_name for profile in self.profiles)
        require(named, "with several profiles, each needs a schedulerName")
        _require_distinct((profile.scheduler_name for profile in self.profiles), "schedulerName")


@dataclass(frozen=True)
class ProfileConfig:
    name: str
    plugins: Mapping[str, tuple[str, ...]]  # by extension point, in the order that they run
    weights: Mapping[str, int]
    arguments: Mapping[str, Any]  # a Struct for a built-in plugin, and plain data for any other

    @property
    def plugin_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.plugins.values() for name in names))


@dataclass(frozen=True)
class SchedulerConfig:
    profiles: tuple[ProfileConfig, ...]
    first_backoff: float = 1
    max_backoff: float = 10
    leader_election: LeaderElection = field(default_factory=LeaderElection)
    kubeconfig: str = ""
    extenders: tuple[ExtenderConfig, ...] = ()  # in the order that they are called
    events: bool = True  # whether to record Events

    @property
    def has_python_plugins(self) -> bool:
        return any(name not in BUILT_IN for profile in self.profiles for name in profile.plugin_names)


@functools.cache
def default_config(name: str = DEFAULT_NAME) -> SchedulerConfig:
    return SchedulerConfig((_resolve(_Profile(name)),))


def load_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> SchedulerConfig:
    """From a file, or from its content, which may then leave out apiVersion and kind. Raises `InputError`."""
    content: object
    if isinstance(source, Mapping):
        where, content = "scheduler configuration", {"apiVersion": API_VERSION, "kind": KIND, **source}
    else:
        where, documents = str(source), list(read_documents(Path(source)))
        if len(documents) != 1:
            raise InputError(f"{where}: expected one {KIND}, found {len(documents)} documents")
        content = documents[0].value
    try:
        document = msgspec.convert(_without_nulls(content), _Document)
        profiles = tuple(map(_resolve, document.profiles or [_Profile()]))
        sorts = [(sort, each.arguments.get(sort)) for each in profiles for sort in each.plugins["queue_sort"]]
        require(
            all(sort == sorts[0] for sort in sorts), "profiles share one queue, so their queueSort must be the same"
        )
    except (msgspec.ValidationError, ValueError, InputError) as error:
        raise InputError(f"{where}: {error}") from None
    backoff = document.pod_initial_backoff_seconds, document.pod_max_backoff_seconds
    extenders = tuple(sorted(document.extenders, key=lambda each: each.ignorable))
    profiles = tuple(_leaving_resources_to(extenders, each) for each in profiles)
    kubeconfig = document.client_connection.kubeconfig
    return SchedulerConfig(profiles, *backoff, document.leader_election, kubeconfig, extenders)


def _leaving_resources_to(extenders: Iterable[ExtenderConfig], profile: ProfileConfig) -> ProfileConfig:
    """As upstream has it, the extenders' ignored resources replace those of NodeResourcesFit."""
    ignored = tuple(one.name for each in extenders for one in each.managed_resources if one.ignored_by_scheduler)
    if not ignored:
        return profile
    fit = profile.arguments.get("NodeResourcesFit") or NodeResourcesFitArgs()
    arguments = {**profile.arguments, "NodeResourcesFit": msgspec.structs.replace(fit, ignored_resources=ignored)}
    return replace(profile, arguments=arguments)


def _without_nulls(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _resolve(profile: _Profile) -> ProfileConfig:
    name, given = profile.scheduler_name or DEFAULT_NAME, profile.plugins
    try:
        everywhere = {each: BUILT_IN[each].weight for each in _kept(BUILT_IN, given.multi_point)}
        everywhere |= {each.name: each.weight for each in given.multi_point.enabled}
        plugins = {point: _at_point(point, getattr(given, point), everywhere) for point in POINTS}
        require(len(plugins["queue_sort"]) == 1, "exactly one queueSort plugin must be enabled")
        require(plugins["bind"], "at least one bind plugin must be enabled")
        arguments = {each.name: _arguments(each) for each in profile.plugin_config}
    except (ValueError, InputError) as error:
        raise InputError(f"profile {name!r}: {error}") from None
    weights = everywhere | {each.name: each.weight for each in given.score.enabled}
    return ProfileConfig(name, plugins, {each: weights[each] or 1 for each in plugins["score"]}, arguments)


def _kept(names: Iterable[str], given: _PluginSet) -> list[str]:
    disabled = [each.name for each in given.disabled]
    for name in disabled:
        if name != "*":
            points_of(name)  # a misspelt name would otherwise leave the plugin on
    return [] if "*" in disabled else [name for name in names if name not in disabled]


def _at_point(point: str, given: _PluginSet, everywhere: Iterable[str]) -> tuple[str, ...]:
    """Upstream's order: plugins in both this point and multiPoint, then in multiPoint alone, then in this alone."""
    inherited = [name for name in _kept(everywhere, given) if point in points_of(name)]
    named = [each.name for each in given.enabled]
    for name in named:
        require(point in points_of(name), f"plugin {name!r} does not extend {_camel(point)}")
    return tuple(dict.fromkeys([*(name for name in named if name in inherited), *inherited, *named]))


def _camel(point: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), point)


def _arguments(given: _PluginConfig) -> object:
    if given.name not in BUILT_IN:
        points_of(given.name)
        return given.args
    try:
        parsed = msgspec.convert(given.args, BUILT_IN[given.name].arguments)
    except msgspec.ValidationError as error:
        raise InputError(f"args of {given.name}: {error}") from None
    require(parsed.kind in (None, f"{given.name}Args"), f"args of {given.name} cannot be of kind {parsed.kind!r}")
    return parsed


def lease_for(config: SchedulerConfig) -> LeaseOptions:
    """Schedulers of the same pods contend for one Lease, so the default scheduler's is that of upstream's."""
    election, names = config.leader_election, [profile.name for profile in config.profiles]
    return LeaseOptions(
        election.resource_name or ("kube-scheduler" if DEFAULT_NAME in names else names[0]),
        election.resource_namespace,
        lease_seconds=seconds(election.lease_duration),
        renew_deadline=seconds(election.renew_deadline),
        retry_period=seconds(election.retry_period),
    )
