"""Image references, accepted and completed as a kubelet and containerd do it."""

import re
from dataclasses import dataclass, replace

from kubette.api.errors import InputError

DOCKER_HUB = "docker.io"
MAX_REPOSITORY_LENGTH = 255
_DIGEST_LENGTHS = {"sha256": 64, "sha384": 96, "sha512": 128}

_LABEL = r"[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*"
_COMPONENT = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REGISTRY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?")
_REMAINDER = re.compile(
    rf"(?P<repository>{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?"
    r"(?:@(?P<digest>[A-Za-z][A-Za-z0-9]*(?:[-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9a-fA-F]{32,}))?",
    re.ASCII,
)


class InvalidReference(InputError):
    """The message is upstream's."""


@dataclass(frozen=True)
class Reference:
    """It has a tag, a digest or both."""

    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    @property
    def canonical(self) -> "Reference":
        """A tag beside a digest is only a comment."""
        return replace(self, tag=None) if self.digest else self

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return self.name + tag + digest


def parse(text: str) -> Reference:
    """Reads "nginx" as "docker.io/library/nginx:latest"."""
    if re.fullmatch("[0-9a-f]{64}", text):
        raise InvalidReference(f"invalid repository name ({text}), cannot specify 64-byte hexadecimal strings")
    registry, remainder = _split_registry(text)
    if (path := remainder.partition(":")[0]) != path.lower():
        raise InvalidReference(f"invalid reference format: repository name ({path}) must be lowercase")
    match = _REMAINDER.fullmatch(remainder)
    if not match or not _REGISTRY.fullmatch(registry):
        raise InvalidReference("invalid reference format")
    repository, tag, digest = match.groups()
    if len(repository) > MAX_REPOSITORY_LENGTH:
        raise InvalidReference(f"repository name must not be more than {MAX_REPOSITORY_LENGTH} characters")
    if digest and (problem := digest_problem(digest)):
        raise InvalidReference(problem)
    return Reference(registry, repository, tag or (None if digest else "latest"), digest)


def digest_problem(digest: str) -> str | None:
    """A digest with no problem is also safe as a part of a path or a URL."""
    algorithm, _, value = digest.partition(":")
    if algorithm not in _DIGEST_LENGTHS:
        return "unsupported digest algorithm"
    if len(value) != _DIGEST_LENGTHS[algorithm]:
        return "invalid checksum digest length"
    if not re.fullmatch("[0-9a-f]+", value):
        return "invalid checksum digest format"
    return None


def _split_registry(text: str) -> tuple[str, str]:
    registry, slash, remainder = text.partition("/")
    is_host = registry == "localhost" or "." in registry or ":" in registry or registry != registry.lower()
    if not (slash and is_host):
        registry, remainder = DOCKER_HUB, text
    if registry in (DOCKER_HUB, "index.docker.io"):
        return DOCKER_HUB, remainder if "/" in remainder else f"library/{remainder}"
    return registry, remainder
