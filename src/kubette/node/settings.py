"""How a node agent is set up."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kubette.api.errors import InputError
from kubette.formats.files import FilePath
from kubette.node.runtimes import RuntimeSettings, SimulatedSettings

CPU_POLICIES = ("none", "static")


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """Raises `InputError` for a setting that would have no effect."""

    runtime: RuntimeSettings = field(default_factory=SimulatedSettings)
    node_name: str | None = None  # the one node of a standalone agent; otherwise, all nodes that have no such agent
    registration: str | None = None  # what a standalone agent put on its node; a later agent's ends its service
    heartbeats: bool = False
    events: bool = True
    cluster_name: str = "kubette"
    cluster_location: str = ""
    metrics_sink: str | None = None  # a JSON-lines file or an OTLP/HTTP URL

    # Simulated pods
    rules_file: FilePath | None = None
    check_prerequisites: bool = True  # a pod's ConfigMaps, Secrets, claims, attachments and sysctls
    pods_finish: bool = True

    # Real pods
    state_dir: FilePath | None = None  # temporary by default
    api_url: Callable[[], str] = str
    cpu_policy: str = "none"
    reserved_cpus: int = 1
    plugin_dir: FilePath | None = None
    log_file_bytes: int = 10 << 20
    log_files: int = 5

    def __post_init__(self) -> None:
        if self.cpu_policy not in CPU_POLICIES:
            raise InputError(f"unknown CPU policy {self.cpu_policy!r}: choose {' or '.join(CPU_POLICIES)}")
        for what, given in (
            ("the static CPU policy", self.cpu_policy == "static"),
            ("a volume plugin", self.plugin_dir),
        ):
            if given and not self.runtime.service:
                raise InputError(f"{what} needs real containers, but the runtime is {self.runtime.name}")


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
