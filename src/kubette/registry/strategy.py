"""`Strategy`: what is particular to one kind.

The verbs are the same for every kind. They ask the kind's strategy how to default, prepare, validate and print an
object. A strategy that needs something from outside, such as a `Reader` or the authorizer, names it as a parameter of
its constructor, and the wiring hands it in.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from kubette.api import errors, names
from kubette.api.errors import FieldError
from kubette.api.objects import Obj
from kubette.api.requests import Reply, Request, Watch
from kubette.api.resource import Resource
from kubette.api.schema import Schema, named_schema
from kubette.api.times import age, parse_time, timestamp
from kubette.registry import decoding, empties

if TYPE_CHECKING:
    from kubette.registry.call import Call

# An object on its way to the store. Its top level and its "metadata" dict may be assigned to;
# everything deeper is shared, and must be replaced instead (see `with_value`).
Draft = dict[str, Any]
Path = tuple[str, ...]
Cells = Sequence[Any]  # one row of a Table
Handler = Callable[["Call"], Awaitable[Reply]]
Finish = Callable[[bool], Awaitable[None]]  # ends an allocation, and is told whether the write was stored


class Context:
    """What a strategy or an admission plugin may know of a request, and add to its answer."""

    __slots__ = ("clock", "document", "dry_run", "request", "resource")

    def __init__(self, resource: Resource[Any], request: Request, clock: Callable[[], float]) -> None:
        self.resource, self.request, self.clock, self.dry_run = resource, request, clock, False
        self.document: Obj | None = None  # the object as it was sent or patched, before decoding

    def now(self) -> str:
        return timestamp(self.clock())

    def warn(self, text: str) -> None:
        if text not in self.request.warnings:
            self.request.warnings.append(text)

    def invalid(self, name: str, problems: Sequence[FieldError]) -> errors.ApiError:
        return errors.invalid(self.resource.group, self.resource.kind, name, problems)


@dataclass(frozen=True)
class SubresourceStrategy:
    """One way to update an object: as a whole, or through a subresource such as status."""

    prepare: Callable[[Context, Draft, Obj], None]  # undoes what this subresource may not change
    validate: Callable[[Obj, Obj], Iterable[FieldError]]
    untracked: Sequence[Path] = ()  # fields that its field managers never own
    only: Sequence[Path] = ()  # if given, the only fields that they can own


@dataclass(frozen=True)
class ScalePaths:
    spec_replicas: Path
    status_replicas: Path
    selector: Callable[[Obj], str]


class Strategy:
    name_rule: Callable[[str], Sequence[str]] = staticmethod(names.dns_subdomain)
    defaults = decoding.NO_DEFAULTS
    tracks_generation = False
    create_on_update = False  # a PUT of an absent object creates it
    unconditional_update = True  # a PUT needs no resourceVersion
    returns_deleted_object = False  # rather than a Status
    default_propagation: Literal["Background", "Orphan", "Unsupported"] = "Background"
    orphan_warning = ""  # for a deletion that names no propagation policy
    keeps_status_on_create = False
    status_untracked: Sequence[Path] = (("spec",),)
    strategic_patch = True
    standard_finalizers = True  # a finalizer of the user's own needs a domain
    metadata_checked_last = False  # its errors are reported only when there are no others
    scale: ScalePaths | None = None
    # Beyond metadata.name and metadata.namespace.
    selectable_fields: Mapping[str, Callable[[Obj], str]] = {}
    # Whether `to_storage` and `from_storage` do anything. All other methods see the served version.
    converts = False
    converts_labels = False  # so that a label selector too must see the served version
    # Where `prepare` and `validate` see an explicit [] or {}, as upstream's do. Elsewhere it is the same as absent.
    sees_empties: Sequence[Path] = ()
    byte_map = ""  # the field that maps keys to bytes, where null differs from "" until it is stored
    untracked_in_every_version = True
    deprecation = ""  # a warning for every request

    def __init__(self, resource: Resource[Any]) -> None:
        self.resource = resource
        self.collection = resource.qualified_name
        self.has_status = "status" in resource.subresources
        self.header = {"kind": resource.kind, "apiVersion": resource.api_version}
        self.list_kind = f"{resource.kind}List"
        self.watches: dict[Watch, None] = {}  # the open ones, which end when the resource is withdrawn
        # By subresource. A subclass adds its own, such as "resize".
        self.subresources = {
            "": SubresourceStrategy(self._prepare_whole, self.validate, [("status",)] if self.has_status else [])
        }
        if self.has_status:
            self.subresources["status"] = SubresourceStrategy(
                self.prepare_status, self.validate_status, self.status_untracked
            )
        # By verb and subresource, for requests that are not plain storage, such as ("create", "eviction").
        self.handlers: dict[tuple[str, str], Handler] = {}

    @functools.cached_property
    def schema(self) -> Schema:
        return named_schema(self.resource.schema_name)

    def decode(self, document: Obj, old: Obj | None) -> tuple[Draft, list[str]]:
        """The canonical, defaulted object and the paths of unknown fields. Raises `Mismatch`."""
        return decoding.decode(self.schema, document, self.defaults, old)

    def decode_with_nulls(self, document: Obj, old: Obj | None) -> tuple[Draft, list[str]]:
        """For the result of an apply or a webhook, in which a custom resource's nulls are not pruned."""
        return self.decode(document, old)

    @functools.cached_property
    def written_lists(self) -> Sequence[Path]:
        """Where a field manager tells `[]` from null."""
        return list(empties.written_lists(self.schema)) if self.resource.schema_name else ()

    def show_empties(self, context: Context, obj: Draft) -> bool:
        """Put back the empty values that decoding dropped. If true, `without_empties` must follow validation."""
        if context.request.subresource or not empties.reaches_any(context.document, self.sees_empties):
            return False
        shown = empties.restored(self.schema, obj, context.document, self.sees_empties)
        if self.byte_map:
            shown = empties.with_null_bytes(shown, context.document, self.byte_map)
        if shown is obj:
            return False
        obj.update(shown)
        return True

    def without_empties(self, obj: Draft) -> Draft:
        return {**decoding.decode(self.schema, obj)[0], "metadata": obj["metadata"]}

    @functools.cached_property
    def blank(self) -> Obj:
        """What a new object is compared with, to find the fields that its creator set."""
        blank: Obj = self.schema.zero
        return blank

    async def to_storage(self, obj: Obj) -> Obj:
        return obj

    async def from_storage(self, objects: Sequence[Obj]) -> Sequence[Obj]:
        return objects

    def schema_in(self, api_version: str) -> Schema | None:
        """This and the next two methods are for the field manager: see `Versions`."""
        return self.schema if api_version == self.header["apiVersion"] else None

    async def convert(self, obj: Obj, api_version: str) -> Obj:
        return obj

    def may_not_fit(self, obj: Obj) -> bool:
        return False

    def prepare(self, obj: Draft) -> None:
        """For a create and an update alike, such as dropping the fields of features that are off."""

    def prepare_create(self, context: Context, obj: Draft) -> None:
        """Runs after mutating admission. The name, UID and generation are set, and the status is reset."""
        self.prepare(obj)

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        """Runs after mutating admission, with the old status restored and before the generation is judged."""
        self.prepare(obj)

    def changes_generation(self, obj: Obj, old: Obj) -> bool:
        return bool(obj.get("spec") != old.get("spec"))

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        if "spec" in old:
            obj["spec"] = old["spec"]
        if ("metadata",) in self.status_untracked:
            keep_metadata(obj, old)

    async def allocate(self, context: Context, obj: Draft, old: Obj | None) -> Finish | None:
        """Allocate what the object needs, such as addresses, before it is prepared and validated."""
        return None

    def validate(self, obj: Obj, old: Obj | None) -> Iterable[FieldError]:
        """For a create, or an update of the whole. Metadata is checked elsewhere, with `name_rule`.

        This, `decode` and `warnings` may run on another thread. So they keep no state, and of the store they may only
        get single objects.
        """
        return ()

    def validate_status(self, obj: Obj, old: Obj) -> Iterable[FieldError]:
        return ()

    def has_hidden_change(self, context: Context) -> bool:
        """Whether upstream sees a change in the request's document that decoding has undone."""
        return False

    def needs_rewrite(self, obj: Obj) -> bool:
        """Whether an update that changes nothing must still be stored, as to migrate it to a new version."""
        return False

    def warnings(self, obj: Obj, old: Obj | None) -> Iterable[str]:
        return ()

    async def authorize_write(self, context: Context, obj: Obj, old: Obj | None) -> None:
        """Refuse content that this user may not write, as RBAC does for escalation."""

    def grace_seconds(self, obj: Obj, requested: int | None) -> int | None:
        """How long a deletion waits. None for a kind that is not deleted gracefully."""
        return None

    def first_deletion(self, obj: Obj, now: str) -> Obj | None:
        """For a kind that must be emptied first: the object as its first DELETE leaves it."""
        return None

    def holds_deletion(self, obj: Obj) -> bool:
        """Whether something other than metadata.finalizers keeps a terminating object."""
        return False

    async def after_delete(self, obj: Obj) -> None:
        """The object has really gone. It has the deletion's revision."""

    @property
    def columns(self) -> Sequence[Mapping[str, Any]]:
        """Each with name, type, format and priority."""
        return self.resource.columns

    def cells(self, obj: Obj, now: float) -> Cells:
        """One row of `kubectl get -o wide`. The default suits a kind with only Name and Created At, or Age."""
        created = obj["metadata"].get("creationTimestamp")
        return [obj["metadata"]["name"], since(created, now) if self.columns[-1]["name"] == "Age" else created]

    def row_conditions(self, obj: Obj) -> Sequence[Obj]:
        return ()

    def _prepare_whole(self, context: Context, obj: Draft, old: Obj) -> None:
        if self.has_status:
            if "status" in old:
                obj["status"] = old["status"]
            else:
                obj.pop("status", None)
        self.prepare_update(context, obj, old)
        if self.tracks_generation and self.changes_generation(obj, old):
            obj["metadata"]["generation"] = old["metadata"].get("generation", 0) + 1


def keep_metadata(obj: Draft, old: Obj, *keys: str) -> None:
    """Undo a subresource's changes to these keys of the metadata. By default, to all that a client can set."""
    for key in keys or ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp"):
        if key in old["metadata"]:
            obj["metadata"][key] = old["metadata"][key]
        else:
            obj["metadata"].pop(key, None)


def since(timestamp: str | None, now: float) -> str:
    """For an age column."""
    return age(now - parse_time(timestamp)) if timestamp else "<unknown>"
