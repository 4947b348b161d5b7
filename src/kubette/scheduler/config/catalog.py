"""Which plugins there are: the built-in ones, known here without importing them, and how to find a user's."""

from __future__ import annotations

import inspect
import pkgutil
from typing import NamedTuple

from kubette.api.errors import InputError
from kubette.scheduler.config import arguments
from kubette.scheduler.framework import Plugin, overrides

ENTRY_POINT_GROUP = "kubette.scheduler.plugins"
# Each extension point, by the name of its method.
POINTS = (
    "pre_enqueue",
    "queue_sort",
    "pre_filter",
    "filter",
    "post_filter",
    "pre_score",
    "score",
    "reserve",
    "permit",
    "pre_bind",
    "bind",
    "post_bind",
)
_ASYNC_METHODS = ("pre_bind", "bind", "post_bind")
_COMPANIONS = ("hints", "add_pod", "remove_pod", "normalize_score", "unreserve")
_FILTERS, _SCORES = ("pre_filter", "filter"), ("pre_score", "score")


class BuiltInPlugin(NamedTuple):
    module: str
    points: tuple[str, ...]
    weight: int = 0
    arguments: type[arguments.Arguments] = arguments.Arguments


# In upstream's order, which decides whose reason a node is refused for.
BUILT_IN = {
    "SchedulingGates": BuiltInPlugin("basics", ("pre_enqueue",)),
    "PrioritySort": BuiltInPlugin("basics", ("queue_sort",)),
    "NodeUnschedulable": BuiltInPlugin("taints", ("filter",)),
    "NodeName": BuiltInPlugin("basics", ("filter",)),
    "TaintToleration": BuiltInPlugin("taints", ("filter", *_SCORES), 3),
    "NodeAffinity": BuiltInPlugin("node_affinity", _FILTERS + _SCORES, 2, arguments.NodeAffinityArgs),
    "NodePorts": BuiltInPlugin("ports", _FILTERS),
    "NodeResourcesFit": BuiltInPlugin("fit", _FILTERS + _SCORES, 1, arguments.NodeResourcesFitArgs),
    "VolumeRestrictions": BuiltInPlugin("volumes.restrictions", _FILTERS),
    "NodeVolumeLimits": BuiltInPlugin("volumes.limits", _FILTERS),
    "VolumeBinding": BuiltInPlugin(
        "volumes.binding", (*_FILTERS, *_SCORES, "reserve", "pre_bind"), 0, arguments.VolumeBindingArgs
    ),
    "VolumeZone": BuiltInPlugin("volumes.zones", _FILTERS),
    "PodTopologySpread": BuiltInPlugin("spread", _FILTERS + _SCORES, 2, arguments.PodTopologySpreadArgs),
    "InterPodAffinity": BuiltInPlugin("pod_affinity", _FILTERS + _SCORES, 2, arguments.InterPodAffinityArgs),
    "DynamicResources": BuiltInPlugin(
        "devices.plugin",
        ("pre_enqueue", *_FILTERS, "post_filter", "reserve", "pre_bind"),
        0,
        arguments.DynamicResourcesArgs,
    ),
    "DefaultPreemption": BuiltInPlugin(
        "preemption.plugin", ("pre_enqueue", "post_filter"), 0, arguments.DefaultPreemptionArgs
    ),
    "NodeResourcesBalancedAllocation": BuiltInPlugin(
        "balance", _SCORES, 1, arguments.NodeResourcesBalancedAllocationArgs
    ),
    "ImageLocality": BuiltInPlugin("images", ("score",), 1),
    "DefaultBinder": BuiltInPlugin("basics", ("bind",)),
}


def points_of(name: str) -> tuple[str, ...]:
    if name in BUILT_IN:
        return BUILT_IN[name].points
    plugin = plugin_class(name)
    if not (points := tuple(point for point in POINTS if implements(plugin, point))):
        raise InputError(f"plugin {name!r} has none of the methods {', '.join(POINTS)}")
    return points


def implements(plugin: type[Plugin], point: str) -> bool:
    return overrides(plugin, point, *(["unreserve"] if point == "reserve" else []))


def plugin_class(name: str) -> type[Plugin]:
    """By a built-in plugin's name, an import path such as `package.module:Class`, or an entry point's name."""
    if name in BUILT_IN:
        built_in: type[Plugin] = pkgutil.resolve_name(f"kubette.scheduler.plugins.{BUILT_IN[name].module}:{name}")
        return built_in
    path = name if ":" in name else _entry_point(name)
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:
        raise InputError(f"cannot import plugin {path!r}: {type(error).__name__}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Plugin)):
        raise InputError(f"plugin {name!r} is not a subclass of kubette.scheduler.Plugin")
    for method in POINTS + _COMPANIONS:
        if inspect.iscoroutinefunction(getattr(found, method)) != (method in _ASYNC_METHODS):
            raise InputError(f"plugin {name!r}: {method} must {'' if method in _ASYNC_METHODS else 'not '}be async")
    return found


def _entry_point(name: str) -> str:
    import difflib
    from importlib.metadata import entry_points

    installed = {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name in installed:
        return installed[name]
    close = difflib.get_close_matches(name, [*BUILT_IN, *installed], 1)
    advice = f"did you mean {close[0]}?" if close else "name a Python plugin as package.module:Class"
    raise InputError(f"unknown plugin {name!r}; {advice}")
