"""`Call`: one request to one resource, and the steps that its verb is made of.

The verbs, and a kind's own handlers such as eviction, read, admit and write through a call. It checks the request's
options, converts to and from the stored version, and stores nothing in a dry run.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple, TypeVar

import msgspec

from kubette.api import errors
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Key, Obj, revision_of
from kubette.api.requests import APPLY_PATCH, JSON_PATCH, STRATEGIC_PATCH, Request
from kubette.api.schema import Schema
from kubette.fieldmanager import managed_fields
from kubette.fieldmanager.go_values import go_text
from kubette.fieldmanager.managed_fields import FieldManager, OneVersion
from kubette.registry import decoding, empties, field_validation
from kubette.registry.admission import Attributes, Chain, Operation
from kubette.registry.auth.rbac import Authorizer
from kubette.registry.paging import Snapshots
from kubette.registry.scalars import Mismatch, plain_numbers
from kubette.registry.strategy import Context, Draft, Strategy
from kubette.store import LARGE_BYTES, StaleWrite, Store
from kubette.tasks import Scope
from kubette.tasks.threads import drive
from kubette.telemetry.traces import within

T = TypeVar("T")
MAX_MANAGER_LENGTH = 128
_OPTIONS_KINDS = {"create": "CreateOptions", "update": "UpdateOptions", "patch": "PatchOptions"}


class Backend(NamedTuple):
    """What the verbs of every resource share."""

    store: Store
    scope: Scope
    random: Random
    authorizer: Authorizer
    admission: Chain
    snapshots: Snapshots
    unvalidated_users: Collection[str]


class Call(Context):
    __slots__ = ("backend", "is_large", "strategy")

    def __init__(self, backend: Backend, strategy: Strategy, request: Request) -> None:
        super().__init__(strategy.resource, request, backend.scope.now)
        self.backend, self.strategy = backend, strategy
        # Whether the body or the stored object is too large to be worked on by the loop.
        self.is_large = request.body_bytes > LARGE_BYTES or (
            request.verb in ("update", "patch") and backend.store.cache.is_large(strategy.collection, self.key)
        )
        if request.options and request.verb in _OPTIONS_KINDS:
            self._check_write_options()
            self.dry_run = "dryRun" in request.options
        elif request.patch_type == APPLY_PATCH:
            self._check_write_options()

    @property
    def key(self) -> Key:
        return self.request.namespace, self.request.name

    @property
    def is_validated(self) -> bool:
        return self.request.user.name not in self.backend.unvalidated_users

    def compute(self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        """For a step that changes nothing but this call's warnings. It may run on a thread, and more than once."""
        scope = self.backend.scope
        return scope.compute(function, *arguments) if self.is_large else scope.compute_if_costly(function, *arguments)

    def draft(self, step: Callable[[Obj | None], Coroutine[Any, Any, Draft]], old: Obj | None) -> Awaitable[Draft]:
        """For a step that decodes, patches and tracks fields, and awaits only conversions. It may run on a thread."""
        return drive(self.backend.scope.compute, lambda: step(old)) if self.is_large else step(old)

    def field_manager(self) -> FieldManager:
        request, strategy = self.request, self.strategy
        name = request.options.get("fieldManager") or request.user_agent.partition("/")[0][:MAX_MANAGER_LENGTH]
        part = strategy.subresources.get(request.subresource) or strategy.subresources[""]
        return FieldManager(
            name,
            self.now(),
            request.subresource,
            strategy.header,
            strategy.schema,
            strategy.blank,
            strategy,
            part.untracked,
            part.only,
        )

    def field_manager_for(self, schema: Schema, header: Obj) -> FieldManager:
        """For a subresource that has a kind of its own, such as Scale."""
        return self.field_manager()._replace(
            header=header, schema=schema, blank=schema.zero, versions=OneVersion(schema), untracked=(), only=()
        )

    async def track_update(self, obj: Draft, old: Obj | None) -> None:
        """Give the caller the fields that this write changes."""
        if self.is_validated:
            shown = empties.with_empty_lists(obj, self.document, self.strategy.written_lists)  # it shares the metadata
            if self.strategy.byte_map:
                shown = empties.with_null_bytes(shown, self.document, self.strategy.byte_map)
            await managed_fields.track_update(self.field_manager(), shown, old, self.document)

    def redirected(self, strategy: Strategy, **changes: Any) -> Call:
        """A call on behalf of this one, whose request differs in these fields."""
        call = Call(self.backend, strategy, replace(self.request, **changes))
        call.dry_run = self.dry_run
        return call

    async def read(self) -> Obj | None:
        """The requested object in the served version, to base a write on."""
        stored = await within("Storage read", self.backend.store.latest(self.strategy.collection, self.key))
        return (await self.strategy.from_storage([stored]))[0] if stored and self.strategy.converts else stored

    async def existing(self) -> Obj:
        if (obj := await self.read()) is None:
            raise errors.not_found(self.resource, self.request.name)
        return obj

    async def write(self, obj: Obj, old: Obj | None) -> Obj:
        """Store the object in place of `old`, unless this is a dry run. Raises `StaleWrite`."""
        strategy, store = self.strategy, self.backend.store
        if self.dry_run:
            return (await strategy.from_storage([await strategy.to_storage(obj)]))[0] if strategy.converts else obj
        expected = 0 if old is None else revision_of(old)
        if not strategy.converts:
            return await within("Storage write", store.put(strategy.collection, obj, expected))
        stored = await within("Storage write", store.put(strategy.collection, await strategy.to_storage(obj), expected))
        return (await strategy.from_storage([stored]))[0]

    async def rewrite(self, change: Callable[[Obj], Obj]) -> Obj:
        """Change the requested object with no admission or validation. `change` runs again after a race."""
        while True:
            old = await self.existing()
            try:
                return old if (obj := change(old)) == old else await self.write(obj, old)
            except StaleWrite:
                continue

    def attributes(
        self, operation: Operation, obj: Obj | None, old: Obj | None = None, options: Obj | None = None
    ) -> Attributes:
        """What admission is asked about."""
        name = self.request.name or (obj["metadata"].get("name", "") if obj else "")
        return Attributes(self, self.strategy, operation, name, obj, old, options)

    async def admit(self, obj: Obj) -> Obj:
        """Both phases of admission for a create that stores nothing itself, such as a binding."""
        await self.backend.admission.admit(attributes := self.attributes("CREATE", obj))
        return attributes.object or obj

    async def admit_connect(self, options: Obj) -> None:
        """Both phases of admission for an exec, attach, port-forward or proxy with these options."""
        kind = self.resource.subresources[self.request.subresource].kind
        given = {key: value for key, value in options.items() if value}
        await self.backend.admission.admit(self.attributes("CONNECT", {"kind": kind, "apiVersion": "v1", **given}))

    def body_as(self, schema: Schema, header: Obj) -> Draft:
        """The body as another built-in kind, such as Eviction. `header` has its kind and apiVersion."""
        return self.decode(
            self.request.body, header, lambda document: decoding.decode(schema, document, self.strategy.defaults)
        )

    def decode(self, document: Any, header: Obj, decoder: Callable[[Obj], tuple[Draft, list[str]]]) -> Draft:
        """Raises a 400, or for the result of a patch a 422, if the document is not such an object."""
        if type(document) is not dict:
            raise self._undecodable(header, document, "the body is not an object")
        for key, expected in header.items():
            if (given := document.get(key)) and given != expected:
                what = "API version" if key == "apiVersion" else "kind"
                message = f"the {what} in the data ({given}) does not match the expected {what} ({expected})"
                raise self._undecodable(header, document, message)
        try:
            try:
                obj, unknown = decoder(document)
            except Mismatch as mismatch:
                if self.request.patch_type != STRATEGIC_PATCH or mismatch.found != "float64":
                    raise
                obj, unknown = decoder(plain_numbers(document))  # only there may an integer be written as 1.0
        except Mismatch as mismatch:
            why = mismatch.as_converted() if self.request.patch_type == STRATEGIC_PATCH else mismatch.as_upstream()
            raise self._undecodable(header, document, why) from None
        if unknown or self.request.duplicate_fields or self.request.patch_type == JSON_PATCH:
            self._validate_fields(header, document, unknown)
        return {**header, **obj, "metadata": dict(obj.get("metadata") or ())}

    def _validate_fields(self, header: Obj, document: Obj, unknown: Sequence[str]) -> None:
        request = self.request
        found = field_validation.complaints(request, unknown, is_built_in=bool(self.resource.schema_name))
        directive = request.options.get("fieldValidation") or "Warn"
        if found and directive == "Strict":
            why = field_validation.strict_error(request, found)
            raise (
                errors.bad_request(why)
                if request.patch_type == APPLY_PATCH
                else self._undecodable(header, document, why)
            )
        for complaint in found if directive == "Warn" else ():
            self.warn(complaint)

    def _undecodable(self, header: Obj, document: Any, why: str) -> errors.ApiError:
        request = self.request
        if request.verb == "patch" and request.patch_type != APPLY_PATCH:
            if request.is_confidential:  # upstream shows a Secret's content here, which would reach the logs
                shown = ""
            elif request.patch_type == STRATEGIC_PATCH:
                shown = go_text(request.body)
            else:
                shown = msgspec.json.encode(document, order="sorted").decode()
            return errors.invalid("", "", "", [FieldError.invalid("patch", shown, why)])
        kind, version = header["kind"], header["apiVersion"].rpartition("/")[2]
        return errors.bad_request(f'{kind} in version "{version}" cannot be handled as a {kind}: {why}')

    def _check_write_options(self) -> None:
        options, applying = self.request.options, self.request.patch_type == APPLY_PATCH
        manager = options.get("fieldManager", "")
        problems = []
        if applying and not manager:
            problems.append(FieldError.required("fieldManager", "is required for apply patch"))
        if not applying and "force" in options and self.request.verb == "patch":
            problems.append(FieldError.forbidden("force", "may not be specified for non-apply patch"))
        if len(manager.encode()) > MAX_MANAGER_LENGTH:
            problems.append(FieldError.too_long("fieldManager", MAX_MANAGER_LENGTH))
        if not manager.isprintable():
            problems.append(FieldError.invalid("fieldManager", manager, "invalid character"))
        if options.get("dryRun", "All") != "All":
            problems.append(FieldError.not_supported("dryRun", [options["dryRun"]], ["All"]))
        if (directive := options.get("fieldValidation", "")) not in (directives := ("", "Ignore", "Strict", "Warn")):
            problems.append(FieldError.not_supported("fieldValidation", directive, directives))
        if problems:
            raise errors.invalid("meta.k8s.io", _OPTIONS_KINDS[self.request.verb], "", problems)


def is_true(option: str | None) -> bool:
    """Upstream reads any value but these as true."""
    return option is not None and option.lower() not in ("0", "false")


def integer_option(request: Request, name: str) -> int | None:
    text = request.options.get(name)
    try:
        return int(text) if text else None
    except ValueError:
        raise errors.bad_request(f"strconv.ParseInt: parsing {quote(text or '')}: invalid syntax") from None


def revision_in(text: str) -> int | None:
    """None unless the resourceVersion is a number of 64 bits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 and int(text) < 1 << 64 else None


def why_no_revision(text: str) -> str:
    why = "value out of range" if text.isascii() and text.isdigit() else "invalid syntax"
    return f"strconv.ParseUint: parsing {quote(text)}: {why}"


def success(code: int | None = None, details: Obj | None = None) -> Obj:
    """The Status that answers a binding, an eviction or most deletions."""
    status: dict[str, Any] = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}
    return status | ({"details": details} if details else {}) | ({"code": code} if code else {})
