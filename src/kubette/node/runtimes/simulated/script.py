"""Scripts: how simulated containers behave. One vocabulary serves the annotation, the rules file and `script()`."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from kubette.api import quantities, types
from kubette.api.errors import InputError
from kubette.api.objects import Obj, annotations_of, name_of, namespace_of
from kubette.api.types import Pod
from kubette.formats.files import FilePath, parse_documents, read_documents
from kubette.node.kubelet.runtime import Role, containers_of
from kubette.node.runtimes.cri import image_matches

ANNOTATION = "kubette.dev/script"
ID_PREFIX = "simulated://"
RULES_VERSION = 1
SELECTORS = ("image", "container", "pod", "namespace")
Seconds = Annotated[float, msgspec.Meta(ge=0)] | Literal["forever"]
ExitCode = Annotated[int, msgspec.Meta(ge=0, le=255)]


class Reply(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    stdout: str = ""
    stderr: str = ""
    exit_code: ExitCode = 0


class Script(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    start_delay: Seconds = 0
    seconds: Seconds | None = None
    exit_code: ExitCode | Annotated[list[ExitCode], msgspec.Meta(min_length=1)] | None = None
    oom: bool = False
    pull_error: bool | str = False
    ready: bool = True
    ready_delay: Seconds = 0
    healthy: bool = True
    stop_delay: Seconds = 0
    logs: str | list[str] | None = None
    exec: dict[str, str | Reply] = {}
    cpu: str | float = "1m"
    memory: str | int = "1Mi"
    creates: dict[str, Any] | list[dict[str, Any]] = []
    webhook: Literal["admit"] | None = None

    @property
    def objects(self) -> Sequence[Obj]:
        return [self.creates] if isinstance(self.creates, dict) else self.creates

    @property
    def decides_the_end(self) -> bool:
        """Otherwise the container's command does."""
        return self.seconds is not None or self.exit_code is not None or self.oom

    def reply_to(self, command: Sequence[str]) -> Reply | None:
        line = " ".join(command)
        for pattern, reply in self.exec.items():
            if line == pattern or fnmatchcase(line, pattern):
                return Reply(reply) if isinstance(reply, str) else reply
        return None


UNSCRIPTED = Script()


def duration(seconds: Seconds) -> float:
    return math.inf if seconds == "forever" else seconds


class Rule(NamedTuple):
    selectors: Mapping[str, str]
    behaviour: Mapping[str, Any]

    def matches(self, pod: Pod, container: types.Container, role: Role) -> bool:
        patterns = self.selectors
        if role != "main" and "image" not in patterns and "container" not in patterns:
            return False
        names = {"container": container["name"], "pod": name_of(pod), "namespace": namespace_of(pod)}
        return all(
            image_matches(pattern, container.get("image", "")) if key == "image" else fnmatchcase(names[key], pattern)
            for key, pattern in patterns.items()
        )

    def affects(self, pod: Pod) -> bool:
        return any(self.matches(pod, container, role) for container, role in containers_of(pod))


def parse_rule(words: object) -> Rule:
    """Raises `InputError`."""
    if not isinstance(words, Mapping):
        raise InputError("a script is a mapping, such as {seconds: 5, exit_code: 1}")
    known = (*SELECTORS, *Script.__struct_fields__)
    for key, value in words.items():
        if key not in known:
            raise InputError(f"a script has no keyword {key!r}: choose from {', '.join(known)}")
        if key in SELECTORS and not isinstance(value, str):
            raise InputError(f"a script's {key} must be a name or a pattern, not {value!r}")
    behaviour = {key: value for key, value in words.items() if key not in SELECTORS}
    try:
        script = msgspec.convert(behaviour, Script)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).rpartition(" - at `$.")
        raise InputError(f"a script's {where.rstrip('`')} is wrong: {problem[:1].lower()}{problem[1:]}") from None
    for key, amount in (("cpu", script.cpu), ("memory", script.memory)):
        if not _is_amount(str(amount)):
            raise InputError(f"a script's {key} must be a quantity such as 250m or 64Mi, not {amount!r}")
    for obj in script.objects:
        metadata = obj.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if not all(isinstance(part, str) and part for part in (obj.get("apiVersion"), obj.get("kind"), name)):
            raise InputError("each object that a script creates needs apiVersion, kind and metadata.name")
    return Rule(
        {key: words[key] for key in SELECTORS if key in words}, {key: getattr(script, key) for key in behaviour}
    )


def _is_amount(text: str) -> bool:
    try:
        return quantities.parse(text).nanos >= 0
    except ValueError:
        return False


def read_rules(path: FilePath) -> list[Rule]:
    rules = []
    for document in read_documents(path):
        content = document.value
        if type(content) is not dict or content.keys() != {"version", "rules"} or type(content["rules"]) is not list:
            raise document.error(f"a rules file holds `version: {RULES_VERSION}` and a list of `rules`")
        if content["version"] != RULES_VERSION:
            raise document.error(f"this kubette reads rules of version {RULES_VERSION}, not {content['version']!r}")
        for number, words in enumerate(content["rules"], 1):
            try:
                rules.append(parse_rule(words))
            except InputError as error:
                raise document.error(f"rule {number}: {error}") from None
    return rules


@functools.lru_cache(maxsize=256)
def _annotated_rules(text: str) -> tuple[Rule, ...]:
    line = text.strip()
    if "\n" not in line and not line.startswith(("{", "[", "- ")):
        text = f"{{{line}}}"  # one line may leave out its braces
    rules: list[Rule] = []
    for document in parse_documents(text, f"annotation {ANNOTATION}"):
        try:
            rules += map(parse_rule, document.value if type(document.value) is list else [document.value])
            for rule in rules:
                _check_harmless(Script(**rule.behaviour))
        except InputError as error:
            raise InputError(f"{document.source}: {error}") from None
    return tuple(rules)


def _check_harmless(script: Script) -> None:
    """The agent creates objects with its own rights, which whoever may annotate a pod must not gain."""
    for obj in script.objects:
        if obj["apiVersion"] != "v1" or obj["kind"] not in ("ConfigMap", "Secret") or "namespace" in obj["metadata"]:
            raise InputError(
                "it may create only ConfigMaps and Secrets, with no namespace of their own: "
                "use a rules file or cluster.script() for other objects"
            )


def _rules_for(rules: Sequence[Rule], pod: Pod) -> Sequence[Rule]:
    text = annotations_of(pod).get(ANNOTATION)
    return (*rules, *_annotated_rules(text)) if text else rules


def script_for(rules: Sequence[Rule], pod: Pod, container: types.Container, role: Role) -> Script:
    """Later rules override earlier ones keyword by keyword, and the annotation comes last. Raises `InputError`."""
    behaviour: dict[str, Any] = {}
    for rule in _rules_for(rules, pod):
        if rule.matches(pod, container, role):
            behaviour |= rule.behaviour
    return Script(**behaviour) if behaviour else UNSCRIPTED


def scripted_containers(rules: Sequence[Rule], pod: Pod) -> dict[str, bool]:
    """Whether a rule matches each container that the pod starts with."""
    containers = [(container, role) for container, role in containers_of(pod) if role != "ephemeral"]
    try:
        rules = _rules_for(rules, pod)
    except InputError:  # it was meant to be simulated, and the simulated runtime says what is wrong
        return {container["name"]: True for container, _ in containers}
    return {each["name"]: any(rule.matches(pod, each, role) for rule in rules) for each, role in containers}


def admits_requests(rules: Sequence[Rule], pod: Pod) -> bool:
    """Whether the pod's script says `webhook: admit`, and it is not really running."""
    statuses = pod["status"].get("containerStatuses", ())
    if not all(each.get("containerID", "").startswith(ID_PREFIX) for each in statuses):
        return False
    try:
        return any(script_for(rules, pod, container, role).webhook for container, role in containers_of(pod))
    except InputError:
        return False
