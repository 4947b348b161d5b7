"""The table of runtimes. Each has a name and settings of its own, and is imported only when it is used."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from kubette.api.errors import InputError
from kubette.formats.files import FilePath


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    name: ClassVar[str]
    service: ClassVar[str] = ""  # its `cri.RuntimeService`, as MODULE:CLASS; empty if it runs nothing


@dataclass(frozen=True, kw_only=True)
class SimulatedSettings(RuntimeSettings):
    name = "simulated"


@dataclass(frozen=True, kw_only=True)
class _RealSettings(RuntimeSettings):
    images: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the command of each image pattern

    def __post_init__(self) -> None:
        for pattern, command in self.images.items():
            if isinstance(command, str) or not command or not all(isinstance(word, str) for word in command):
                raise InputError(f"the command of the image {pattern!r} must be a list of words, such as ['python3']")


@dataclass(frozen=True, kw_only=True)
class ProcessSettings(_RealSettings):
    name = "process"
    service = "kubette.node.runtimes.process.runtime:ProcessRuntime"
    writable: Sequence[FilePath] = ()  # folders of the machine that pods may change

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.writable, str | os.PathLike):
            raise InputError(f"the writable folders must be a list of paths, not {self.writable!r}")


@dataclass(frozen=True, kw_only=True)
class ContainerSettings(_RealSettings):
    name = "container"
    service = "kubette.node.runtimes.container.runtime:ContainerRuntime"
    registry_mirrors: Sequence[str] = ()  # each as [REGISTRY=]URL
    allow_host: Sequence[int] = ()  # ports of the machine's loopback that pods reach as host.kubette.internal
    no_egress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.registry_mirrors, str):
            raise InputError(f"the registry mirrors must be a list of URLs, not {self.registry_mirrors!r}")
        if self.registry_mirrors:
            from kubette.node.images.mirrors import parse_mirror

            for text in self.registry_mirrors:
                parse_mirror(text)  # now, and not at the first pull
        if isinstance(self.allow_host, int | str):
            raise InputError(f"the allowed host ports must be a list of numbers, not {self.allow_host!r}")
        for port in self.allow_host:
            if not isinstance(port, int) or not 0 < port < 65536:
                raise InputError(f"an allowed host port must be a number from 1 to 65535, not {port!r}")


RUNTIMES: dict[str, type[RuntimeSettings]] = {
    each.name: each for each in (SimulatedSettings, ProcessSettings, ContainerSettings)
}


def runtime_settings(name: str, **given: Any) -> RuntimeSettings:
    """Raises `InputError` for an unknown name, or for a setting that is given but belongs to another runtime."""
    if name not in RUNTIMES:
        raise InputError(f"unknown runtime {name!r}: choose {' or '.join(RUNTIMES)}")
    own = {}
    for key, value in given.items():
        takers = [each.name for each in RUNTIMES.values() if any(key == known.name for known in fields(each))]
        if name in takers:
            own[key] = value
        elif value:
            raise InputError(f"the setting {key!r} needs the {' or '.join(takers)} runtime, but the runtime is {name}")
    return RUNTIMES[name](**own)
