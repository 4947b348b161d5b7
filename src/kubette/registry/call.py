"""One request to one resource, with its options checked, and the steps that every write shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from kubette.api import errors
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Key, Obj, revision_of
from kubette.api.requests import APPLY_PATCH, Request
from kubette.api.schema import Schema
from kubette.api.times import timestamp
from kubette.registry import decoding
from kubette.registry.admission import Attributes, Operation
from kubette.registry.scalars import Mismatch
from kubette.registry.strategy import Draft, Strategy
from kubette.store import StaleWrite
from kubette.telemetry.traces import within

if TYPE_CHECKING:
    from kubette.registry.registry import Registry

MAX_MANAGER_LENGTH = 128
_OPTIONS_KINDS = {"create": "CreateOptions", "update": "UpdateOptions", "patch": "PatchOptions"}


class Call:
    __slots__ = ("dry_run", "registry", "request", "strategy")

    def __init__(self, registry: Registry, strategy: Strategy, request: Request) -> None:
        self.registry, self.strategy, self.request = registry, strategy, request
        self.dry_run = False
        if request.options and request.verb in _OPTIONS_KINDS:
            self._check_write_options()
            self.dry_run = "dryRun" in request.options
        elif request.patch_type == APPLY_PATCH:
            self._check_write_options()

    @property
    def key(self) -> Key:
        return self.request.namespace, self.request.name

    @property
    def manager(self) -> str:
        request = self.request
        return request.options.get("fieldManager") or request.user_agent.partition("/")[0][:MAX_MANAGER_LENGTH]

    def now(self) -> str:
        return timestamp(self.registry.scope.now())

    def warn(self, text: str) -> None:
        if text not in self.request.warnings:
            self.request.warnings.append(text)

    def invalid(self, name: str, problems: Sequence[FieldError]) -> errors.ApiError:
        return errors.invalid(self.strategy.resource.group, self.strategy.resource.kind, name, problems)

    async def read(self) -> Obj | None:
        """The requested object in the served version, to base a write on."""
        stored = await within("Storage read", self.registry.store.latest(self.strategy.collection, self.key))
        return (await self.strategy.from_storage([stored]))[0] if stored and self.strategy.converts else stored

    async def existing(self) -> Obj:
        if (obj := await self.read()) is None:
            raise errors.not_found(self.strategy.resource, self.request.name)
        return obj

    async def write(self, obj: Obj, old: Obj | None) -> Obj:
        """Store the object in place of `old`, unless this is a dry run. Raises `StaleWrite`."""
        strategy, store = self.strategy, self.registry.store
        if self.dry_run:
            return obj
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

    def attributes(self, operation: Operation, obj: Obj | None, old: Obj | None = None) -> Attributes:
        """What admission is asked about."""
        name = self.request.name or (obj["metadata"].get("name", "") if obj else "")
        return Attributes(self, operation, name, obj, old)

    async def admit(self, obj: Obj) -> Obj:
        """Both phases of admission for a create that stores nothing itself, such as a binding."""
        attributes = self.attributes("CREATE", obj)
        await self.registry.admission.mutate(attributes)
        await self.registry.admission.validate(attributes)
        return attributes.object or obj

    async def admit_connect(self, options: Obj) -> None:
        """Both phases of admission for an exec, attach, port-forward or proxy with these options."""
        kind = self.strategy.resource.subresources[self.request.subresource].kind
        given = {key: value for key, value in options.items() if value}
        attributes = self.attributes("CONNECT", {"kind": kind, "apiVersion": "v1", **given})
        await self.registry.admission.mutate(attributes)
        await self.registry.admission.validate(attributes)

    def body_as(self, schema: Schema, header: Obj) -> Draft:
        """The body as another built-in kind, such as Eviction. `header` has its kind and apiVersion."""
        return self.decode(self.request.body, header, lambda document: decoding.decode(schema, document))

    def decode(self, document: Any, header: Obj, decoder: Callable[[Obj], tuple[Draft, list[str]]]) -> Draft:
        """Raises a 400, or for the result of a patch a 422, if the document is not such an object."""
        if type(document) is not dict:
            raise self._undecodable(header, "the body is not an object")
        for key, expected in header.items():
            if (given := document.get(key)) and given != expected:
                what = "API version" if key == "apiVersion" else "kind"
                message = f"the {what} in the data ({given}) does not match the expected {what} ({expected})"
                raise self._undecodable(header, message)
        try:
            obj, unknown = decoder(document)
        except Mismatch as mismatch:
            raise self._undecodable(header, str(mismatch)) from None
        if unknown or self.request.duplicate_fields:
            self._report_fields(header, unknown)
        return {**header, **obj, "metadata": dict(obj.get("metadata") or ())}

    def _report_fields(self, header: Obj, unknown: Sequence[str]) -> None:
        complaints = [f"duplicate field {quote(path)}" for path in self.request.duplicate_fields]
        complaints += [f"unknown field {quote(path)}" for path in sorted(unknown)[:100]]
        directive = self.request.options.get("fieldValidation") or "Warn"
        if directive == "Strict":
            raise self._undecodable(header, f"strict decoding error: {', '.join(complaints)}")
        if directive == "Warn":
            for complaint in complaints:
                self.warn(complaint)

    def _undecodable(self, header: Obj, why: str) -> errors.ApiError:
        if self.request.verb == "patch" and self.request.patch_type != APPLY_PATCH:
            return errors.invalid("", "", "", [FieldError.invalid("patch", "", why)])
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


def success(code: int | None = None, details: Obj | None = None) -> Obj:
    """The Status that answers a binding, an eviction or most deletions."""
    status: dict[str, Any] = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}
    return status | ({"details": details} if details else {}) | ({"code": code} if code else {})
