"""One API call and its answer, the same whether it travels over HTTP or stays in the process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from kubette.api.objects import EMPTY, Obj

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
MASTERS = "system:masters"
AUTHENTICATED = "system:authenticated"
NODES_GROUP, NODE_USER_PREFIX = "system:nodes", "system:node:"
NODE_LEASES_NAMESPACE = "kube-node-lease"


@dataclass(frozen=True, slots=True)
class User:
    name: str
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def node_name(self) -> str | None:
        """The node whose credentials these are, or None for anyone else."""
        is_node = self.name.startswith(NODE_USER_PREFIX) and NODES_GROUP in self.groups
        return self.name.removeprefix(NODE_USER_PREFIX) if is_node else None

    @property
    def info(self) -> dict[str, Any]:
        """As the UserInfo of a review or an audit record."""
        info = {"username": self.name, "uid": self.uid, "groups": list(self.groups), "extra": self.extra}
        return {key: value for key, value in info.items() if value}


ADMIN = User("admin", (MASTERS, AUTHENTICATED))


class Duplicate(NamedTuple):
    """A key that a body's text gives twice."""

    name: str  # in JSON its whole path, and in YAML only the key
    place: int  # in JSON how many different keys come before it, and in YAML the line of its value


@dataclass(slots=True)
class Request:
    """A request with no `plural` is for the non-resource URL `path`, and its verb is the lower-case method."""

    verb: str  # get, list, watch, create, update, patch, delete or deletecollection
    group: str = ""
    version: str = ""
    plural: str = ""
    namespace: str = ""  # empty for a cluster-scoped resource, Namespaces included
    name: str = ""
    subresource: str = ""
    body: Any = None  # parsed, and never mutated; DeleteOptions for a delete
    options: Mapping[str, str] = field(default_factory=lambda: EMPTY)  # query parameters, by upstream's names
    patch_type: str = ""
    user: User = ADMIN
    user_agent: str = ""
    path: str = ""
    duplicate_fields: Sequence[Duplicate] = ()
    is_yaml: bool = False  # whether the body was sent as YAML
    body_bytes: int = 0  # about the size of the body as JSON, if it was measured
    warnings: list[str] = field(default_factory=list)  # for the caller, whatever the outcome
    annotations: dict[str, str] | None = None  # for the audit log; None unless the request is audited

    @property
    def is_local(self) -> bool:
        return not self.path

    @property
    def is_confidential(self) -> bool:
        """Its body and its answer may hold a Secret or a token, so no log may quote them."""
        return (self.plural, self.subresource) in (("secrets", ""), ("serviceaccounts", "token"), ("tokenreviews", ""))

    @property
    def is_long_running(self) -> bool:
        return self.verb == "watch" or self.subresource in ("log", "exec", "attach", "portforward", "proxy")

    def __str__(self) -> str:
        target = "/".join(part for part in (self.plural, self.namespace, self.name, self.subresource) if part)
        return f"{self.verb} {target or self.path}"


@dataclass(slots=True)
class Reply:
    """The items of a list carry their kind and apiVersion; only the wire leaves them out."""

    code: int
    body: Any


@dataclass(slots=True, eq=False)
class WatchEvent:
    type: str  # ADDED, MODIFIED, DELETED or BOOKMARK
    object: Obj


class Watch(Protocol):
    async def next_events(self) -> Sequence[WatchEvent]:
        """Wait for events. Empty means the watch ended; an ERROR event is raised as `ApiError`."""

    def close(self) -> None:
        """End the watch, also for a caller that is waiting."""
