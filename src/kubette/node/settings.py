"""How a node agent is set up."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubette.api.errors import InputError
from kubette.formats.files import FilePath

RUNTIMES = ("simulated", "process")
CPU_POLICIES = ("none", "static")


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """Raises `InputError` for a setting that would have no effect."""

    runtime: str = "simulated"
    node_name: str | None = None  # the one node of a standalone agent; otherwise, all nodes that have no such agent
    registration: str | None = None  # what a standalone agent put on its node; a later agent's ends its service
    heartbeats: bool = False
    events: bool = True
    cluster_name: str = "kubette"
    cluster_location: str = ""
    metrics_sink: str | None = None  # a JSON-lines file or an OTLP/HTTP URL

    # The simulated runtime
    rules_file: FilePath | None = None
    assume_present: bool = False  # no missing ConfigMap, Secret, claim or attachment holds a pod
    pods_finish: bool = True

    # The process runtime
    images: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the command of each image pattern
    state_dir: FilePath | None = None  # temporary by default
    api_url: Callable[[], str] | None = None
    bubblewrap: bool = True  # where it works
    cpu_policy: str = "none"
    reserved_cpus: int = 1
    plugin_dir: FilePath | None = None
    log_file_bytes: int = 10 << 20
    log_files: int = 5

    def __post_init__(self) -> None:
        if self.runtime not in RUNTIMES:
            raise InputError(f"unknown runtime {self.runtime!r}: choose {' or '.join(RUNTIMES)}")
        if self.cpu_policy not in CPU_POLICIES:
            raise InputError(f"unknown CPU policy {self.cpu_policy!r}: choose {' or '.join(CPU_POLICIES)}")
        for pattern, command in self.images.items():
            if isinstance(command, str) or not command or not all(isinstance(word, str) for word in command):
                raise InputError(f"the command of the image {pattern!r} must be a list of words, such as ['python3']")
        needs = {
            "a rules file": ("simulated", self.rules_file),
            "an image's command": ("process", self.images),
            "the static CPU policy": ("process", self.cpu_policy == "static"),
            "a volume plugin directory": ("process", self.plugin_dir),
        }
        for what, (runtime, given) in needs.items():
            if given and runtime != self.runtime:
                raise InputError(f"{what} needs the {runtime} runtime, but the runtime is {self.runtime}")


def parse_images(mappings: Iterable[str]) -> dict[str, list[str]]:
    """From PATTERN=COMMAND texts. The command is split into words as a shell would, but no shell runs it."""
    images = {}
    for mapping in mappings:
        pattern, _, command = mapping.partition("=")
        try:
            images[pattern] = words = shlex.split(command)
        except ValueError as error:
            raise InputError(f"cannot read the image mapping {mapping!r}: {str(error).lower()}") from None
        if not pattern or not words:
            raise InputError(f"cannot read the image mapping {mapping!r}: expected PATTERN=COMMAND")
    return images
