"""A profile: the plugins that schedule for one `schedulerName`, by extension point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kubette.scheduler.config.catalog import BUILT_IN, implements, plugin_class
from kubette.scheduler.config.loading import ProfileConfig
from kubette.scheduler.framework import Hint, Plugin, overrides
from kubette.scheduler.parts import Parts
from kubette.scheduler.plugins.base import NODE_CHANGED, POD_LEFT, VectorPlugin
from kubette.scheduler.plugins.python import PythonPlugin
from kubette.scheduler.queue import EXTENDERS, NO_NODES, Change
from kubette.scheduler.state.pod_info import PodInfo

_Helps = Callable[[PodInfo, Any, Any], bool]


class Profile:
    def __init__(self, config: ProfileConfig, parts: Parts) -> None:
        self.name, self.parts = config.name, parts
        self.plugins = {name: self._start(name, config.arguments.get(name)) for name in config.plugin_names}

        def at(*points: str) -> list[VectorPlugin]:
            """The plugins that are enabled at any of these points and implement the first one."""
            named = dict.fromkeys(name for point in points for name in config.plugins[point])
            return [self.plugins[name] for name in named if implements(self._kind(name), points[0])]

        self.pre_enqueue, self.sort_key = at("pre_enqueue"), at("queue_sort")[0].queue_sort
        # A filter relies on its own PreFilter, so that runs wherever the filter does.
        self.pre_filter, self.filter, self.post_filter = at("pre_filter", "filter"), at("filter"), at("post_filter")
        filtering = dict.fromkeys(self.pre_filter + self.filter)
        self.trackers = [each for each in filtering if overrides(self._kind(each.name), "add_pod", "remove_pod")]
        self.score = [(plugin, config.weights[plugin.name]) for plugin in at("score")]
        self.reserve, self.permit = at("reserve"), at("permit")
        self.pre_bind, self.bind, self.post_bind = at("pre_bind"), at("bind"), at("post_bind")
        self.has_python_plugins = any(isinstance(plugin, PythonPlugin) for plugin in self.plugins.values())
        self.has_python_filter = any(isinstance(plugin, PythonPlugin) for plugin in self.filter)

        self.resources: dict[str, None] = {}  # those that plugins read or want to hear of
        self._hints: dict[tuple[str, str, str], list[_Helps | None]] = {}
        self._listen(NO_NODES, Hint("nodes", ("add",)))
        self._listen(EXTENDERS, NODE_CHANGED)
        self._listen(EXTENDERS, POD_LEFT)
        for name, plugin in self.plugins.items():
            self.resources |= dict.fromkeys(plugin.reads)
            for hint in plugin.hints():
                self._listen(name, hint)

    def _start(self, name: str, args: Any) -> VectorPlugin:
        if name not in BUILT_IN:
            return PythonPlugin(name, args or {}, self.parts, self.name)
        kind = plugin_class(name)
        assert issubclass(kind, VectorPlugin)
        return kind(args or BUILT_IN[name].arguments(), self.parts, self.name)

    def _kind(self, name: str) -> type[Plugin]:
        plugin = self.plugins[name]
        return plugin.kind if isinstance(plugin, PythonPlugin) else type(plugin)

    def _listen(self, plugin: str, hint: Hint) -> None:
        self.resources[hint.resource] = None
        for action in hint.actions:
            self._hints.setdefault((plugin, hint.resource, action), []).append(hint.helps)

    def gate(self, pod: PodInfo) -> str | None:
        for plugin in self.pre_enqueue:
            if plugin.pre_enqueue(pod):
                return plugin.name
        return None

    def listens(self, plugin: str, change: Change) -> bool:
        return (plugin, change.resource, change.action) in self._hints

    def helps(self, plugin: str, pod: PodInfo, change: Change) -> bool:
        for helps in self._hints.get((plugin, change.resource, change.action), ()):
            if helps is None or helps(pod, change.old, change.new):
                return True
        return False
