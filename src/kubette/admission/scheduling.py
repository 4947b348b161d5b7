"""The plugins that prepare for scheduling: priorities, default tolerations, runtime classes and new nodes' taint."""

from __future__ import annotations

from kubette.api import errors, names, quantities
from kubette.api.errors import quote
from kubette.api.memo import by_identity, by_identity_and_value
from kubette.api.objects import EMPTY, Obj, dig, name_of
from kubette.api.pods import NOT_READY_TAINT, UNREACHABLE_TAINT
from kubette.registry.admission import Attributes, Plugin

PRIORITY_CLASSES = "priorityclasses.scheduling.k8s.io"
DEFAULT_TOLERATIONS = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in (NOT_READY_TAINT, UNREACHABLE_TAINT)
]


class TaintNodesByCondition(Plugin):
    targets = ("nodes",)

    async def mutate(self, attributes: Attributes) -> None:
        spec = attributes.object["spec"]
        taints = spec.get("taints", ())
        if not any((taint["key"], taint["effect"]) == (NOT_READY_TAINT, "NoSchedule") for taint in taints):
            attributes.replace_spec({**spec, "taints": [*taints, {"key": NOT_READY_TAINT, "effect": "NoSchedule"}]})


class Priority(Plugin):
    """Gives a pod the priority of its class, and lets only one class be the default."""

    targets = ("pods", PRIORITY_CLASSES)
    operations = ("CREATE", "UPDATE")

    def default_class(self) -> Obj | None:
        defaults = [each for each in self.reader.in_namespace(PRIORITY_CLASSES).values() if each.get("globalDefault")]
        return min(defaults, key=lambda each: each["value"]) if defaults else None

    async def validate(self, attributes: Attributes) -> None:
        default = self.default_class() if attributes.object.get("globalDefault") else None
        if default and (not attributes.old or name_of(default) != attributes.name):
            why = f"PriorityClass {name_of(default)} is already marked as default. Only one default can exist"
            raise attributes.forbidden(why)

    async def mutate(self, attributes: Attributes) -> None:
        if attributes.resource.plural != "pods":
            return
        spec = attributes.object["spec"]
        if attributes.old:
            old = attributes.old["spec"]
            if kept := {key: old[key] for key in ("priority", "preemptionPolicy") if key in old and key not in spec}:
                attributes.replace_spec({**spec, **kept})
            return
        if name := spec.get("priorityClassName"):
            if not (chosen := await self.reader.look_up(PRIORITY_CLASSES, "", name)):
                raise attributes.forbidden(f"no PriorityClass with name {name} was found")
        else:
            chosen = self.default_class()
        name, value = (name_of(chosen), chosen["value"]) if chosen else ("", 0)
        policy = (chosen or EMPTY).get("preemptionPolicy", "PreemptLowerPriority")
        for key, words, computed in (
            ("priority", "integer value of priority", value),
            ("preemptionPolicy", "string value of PreemptionPolicy", policy),
        ):
            if spec.get(key, computed) != computed:
                raise attributes.forbidden(
                    f"the {words} ({spec[key]}) must not be provided in pod spec; "
                    f"priority admission controller computed {computed} from the given PriorityClass name"
                )
        attributes.replace_spec(_with_priority(spec, (name, value, policy)))


@by_identity_and_value
def _with_priority(spec: Obj, priority: tuple[str, int, str]) -> Obj:
    name, value, policy = priority
    return {**spec, **({"priorityClassName": name} if name else EMPTY), "priority": value, "preemptionPolicy": policy}


class DefaultTolerationSeconds(Plugin):
    targets = ("pods",)
    operations = ("CREATE", "UPDATE")

    async def mutate(self, attributes: Attributes) -> None:
        attributes.replace_spec(_with_default_tolerations(attributes.object["spec"]))


@by_identity
def _with_default_tolerations(spec: Obj) -> Obj:
    if not (tolerations := spec.get("tolerations")):
        return {**spec, "tolerations": DEFAULT_TOLERATIONS}
    keys = {each.get("key", "") for each in tolerations if each.get("effect", "NoExecute") == "NoExecute"}
    missing = [each for each in DEFAULT_TOLERATIONS if each["key"] not in keys and "" not in keys]
    return {**spec, "tolerations": [*tolerations, *missing]} if missing else spec


class RuntimeClass(Plugin):
    targets = ("pods",)

    async def mutate(self, attributes: Attributes) -> None:
        if not (runtime_class := await self._class_of(attributes)):
            return
        spec = dict(attributes.object["spec"])
        if overhead := dig(runtime_class, "overhead", "podFixed"):
            spec.setdefault("overhead", overhead)
        scheduling = runtime_class.get("scheduling", EMPTY)
        for key, value in scheduling.get("nodeSelector", EMPTY).items():
            if (own := spec.get("nodeSelector", EMPTY).get(key, value)) != value:
                theirs = f"runtimeClass.scheduling.nodeSelector[{key}] = {value}"
                raise attributes.forbidden(f"conflict: {theirs}; pod.spec.nodeSelector[{key}] = {own}")
            spec["nodeSelector"] = {**spec.get("nodeSelector", EMPTY), key: value}
        if "scheduling" in runtime_class:
            spec["tolerations"] = _without_redundant([*spec.get("tolerations", ()), *scheduling.get("tolerations", ())])
        attributes.replace_spec(spec)
        await self.validate(attributes)

    async def validate(self, attributes: Attributes) -> None:
        spec = attributes.object["spec"]
        has_overhead = "overhead" in spec or dig(attributes.context.document, "spec", "overhead") == {}
        if "runtimeClassName" not in spec and not has_overhead:
            return
        expected = dig(await self._class_of(attributes), "overhead")
        if expected is None and has_overhead:
            raise attributes.forbidden(
                "pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead"
            )
        if expected is not None and _exact(expected.get("podFixed")) != _exact(spec.get("overhead")):
            raise attributes.forbidden("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")

    async def _class_of(self, attributes: Attributes) -> Obj | None:
        if (name := attributes.object["spec"].get("runtimeClassName")) is None:
            return None
        if problems := names.path_segment(name):  # upstream's own lookup fails on it
            raise errors.unclassified(f"invalid resource name {quote(name)}: [{' '.join(problems)}]")
        if found := await self.reader.look_up("runtimeclasses.node.k8s.io", "", name):
            return found
        raise attributes.forbidden(f"pod rejected: RuntimeClass {quote(name)} not found")


def _exact(resources: Obj | None) -> dict[str, int]:
    return {name: quantities.parse(text).nanos for name, text in (resources or EMPTY).items()}


def _without_redundant(tolerations: list[Obj]) -> list[Obj]:
    distinct = [each for index, each in enumerate(tolerations) if each not in tolerations[:index]]
    kept: list[Obj] = []
    for index, each in enumerate(distinct):
        if not any(_covers(other, each) for other in (*kept, *distinct[index + 1 :])):
            kept.append(each)
    return kept


def _covers(wide: Obj, narrow: Obj) -> bool:
    """Whether `wide` tolerates all that `narrow` does, for at least as long."""
    any_value = wide.get("operator") == "Exists"
    if wide.get("key") != narrow.get("key") and ("key" in wide or not any_value):
        return False
    if wide.get("effect", narrow.get("effect")) != narrow.get("effect"):
        return False
    if "tolerationSeconds" in wide and narrow.get("tolerationSeconds", float("inf")) > wide["tolerationSeconds"]:
        return False
    return any_value or (narrow.get("operator") == "Equal" and narrow.get("value") == wide.get("value"))
