"""Calls admission webhooks: the mutating ones one after another, and the validating ones in parallel."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kubette.admission.dynamic.matching import Match, Matcher
from kubette.api import errors
from kubette.api.errors import ApiError, FieldError, quote
from kubette.api.interfaces import WebhookFailure
from kubette.api.objects import Obj, dig, with_metadata
from kubette.api.resources import MUTATING_WEBHOOK_CONFIGURATIONS
from kubette.api.schema import OBJECT_META, named_schema
from kubette.fieldmanager import managed_fields
from kubette.fieldmanager.go_values import go_syntax_error
from kubette.fieldmanager.json_patch import PatchFailure, json_patch
from kubette.formats.json_text import parse_json
from kubette.registry import decoding
from kubette.registry.admission import Attributes
from kubette.registry.scalars import Mismatch
from kubette.registry.verbs import writes
from kubette.registry.webhooks import WebhookClient, response_to
from kubette.tasks import Scope
from kubette.tasks.threads import on_this_loop
from kubette.telemetry.logs import Logger
from kubette.telemetry.masking import MASK
from kubette.telemetry.traces import within

log = Logger("admission")
# Webhooks are not called for these, or a broken one could never be fixed.
_EXEMPT_GROUP = MUTATING_WEBHOOK_CONFIGURATIONS.group
_SCHEME = '"pkg/api/legacyscheme/scheme.go:30"'
_DAMAGED_MANAGED_FIELDS = (
    ".metadata.managedFields was in an invalid state after admission; this could be caused by an outdated mutating "
    "admission controller; please fix your requests: "
)


class _Status(msgspec.Struct):
    code: int | None = None
    reason: str | None = None
    message: str | None = None
    details: dict[str, Any] | None = None


class _Response(msgspec.Struct, rename="camel"):
    allowed: bool | None = None
    status: _Status | None = None
    patch: bytes | None = None
    patch_type: str | None = None
    warnings: list[str] | None = None
    audit_annotations: dict[str, str] | None = None


@dataclass
class _FirstPass:
    """What decides which webhooks run a second time."""

    output: Obj | None = None
    seen_latest: list[tuple[str, int]] = field(default_factory=list)  # of those that ask to be reinvoked
    outdated: list[tuple[str, int]] = field(default_factory=list)

    def object_changed(self) -> None:
        self.outdated += self.seen_latest
        self.seen_latest = []


def _in_order(attributes: Attributes, configurations: Mapping[str, Obj]) -> dict[tuple[str, int], Obj]:
    names = () if attributes.resource.group == _EXEMPT_GROUP else sorted(configurations)
    return {
        (name, index): hook for name in names for index, hook in enumerate(configurations[name].get("webhooks", ()))
    }


async def mutate(
    matcher: Matcher, client: WebhookClient, attributes: Attributes, configurations: Mapping[str, Obj]
) -> None:
    state = attributes.state = attributes.state or {}
    again = "webhooks" in state
    history: _FirstPass = state.setdefault("webhooks", _FirstPass())
    if again and attributes.object != history.output:
        history.object_changed()
    for index, (key, hook) in enumerate(_in_order(attributes, configurations).items()):
        if (again and key not in history.outdated) or not (found := await _match(matcher, attributes, hook)):
            continue
        match, request = found
        slot, changed = f"webhook.admission.k8s.io/round_{int(again)}_index_{index}", False
        called = {"configuration": key[0], "webhook": hook["name"]}
        try:
            if patch := await _ask(client, attributes, hook, request, f"mutation.{slot}", mutating=True):
                changed = await _apply(match, hook, request, patch)
                attributes.annotate(f"patch.{slot}", _json(called | {"patch": patch, "patchType": "JSONPatch"}))
        finally:
            attributes.annotate(f"mutation.{slot}", _json(called | {"mutated": changed}))
        if changed:
            history.object_changed()
            attributes.reinvoke = True
        if hook.get("reinvocationPolicy") == "IfNeeded":
            history.seen_latest.append(key)
    history.output = attributes.object


async def validate(
    matcher: Matcher, client: WebhookClient, scope: Scope, attributes: Attributes, configurations: Mapping[str, Obj]
) -> None:
    hooks = _in_order(attributes, configurations).values()
    matching = [(hook, found[1]) for hook in hooks if (found := await _match(matcher, attributes, hook))]
    calls = (
        _ask(
            client,
            attributes,
            hook,
            request,
            f"validating.webhook.admission.k8s.io/round_0_index_{index}",
            mutating=False,
        )
        for index, (hook, request) in enumerate(matching)
    )
    for result in await scope.gather(calls, attributes.request):
        if isinstance(result, Exception):
            raise result


async def _match(matcher: Matcher, attributes: Attributes, hook: Obj) -> tuple[Match, Obj] | None:
    """If the webhook applies, how it matches and the request to send it."""
    match = matcher.match_rules(attributes, hook.get("rules", ()), hook.get("matchPolicy", "Equivalent"))
    if match is None or not await matcher.selects(attributes, hook):
        return None
    request = await match.request()
    if conditions := hook.get("matchConditions"):
        from kubette.cel import admission as expressions

        activation = expressions.activation_for(request, on_this_loop(matcher.decide))
        try:
            if not await matcher.compute(expressions.conditions_hold, expressions.WEBHOOKS, conditions, activation):
                return None
        except expressions.ExpressionFailure as failure:
            if hook.get("failurePolicy") == "Ignore":
                return None
            raise attributes.forbidden(str(failure)) from None
    return match, request


async def _ask(
    client: WebhookClient, attributes: Attributes, hook: Obj, request: Obj, audit_key: str, *, mutating: bool
) -> Any:
    """The patch, if there is one. Raises if the webhook refuses, or fails and may not be ignored."""
    context, name = attributes.context, quote(hook["name"])
    if context.dry_run and hook.get("sideEffects") not in ("None", "NoneOnDryRun"):
        raise errors.bad_request(f"admission webhook {name} does not support dry run")
    review = client.review("admission.k8s.io", "AdmissionReview", hook["admissionReviewVersions"], request)
    try:
        calling = client.call(hook["clientConfig"], review, hook.get("timeoutSeconds", 10))
        answer = await within("Call webhook", calling, hook["name"])
        response, patch = _read(review, answer, mutating=mutating)
    except WebhookFailure as failure:
        if hook.get("failurePolicy") != "Ignore":
            raise errors.internal(f"failed calling webhook {name}: {failure}") from None
        cause = MASK if context.request.is_confidential else str(failure)  # an error page may repeat the request
        log.info(0, "Failed calling webhook, failing open", webhook=hook["name"], err=cause)
        attributes.annotate(f"failed-open.{audit_key}", hook["name"])
        return None
    for warning in filter(None, response.warnings or ()):
        context.warn(warning)
    for key, value in (response.audit_annotations or {}).items():
        attributes.annotate(f"{hook['name']}/{key}", value)
    if not response.allowed:
        status = response.status or _Status()
        why = f": {text}" if (text := status.message or status.reason) else " without explanation"
        code = status.code if status.code and 400 <= status.code < 600 else 400
        message = f"admission webhook {name} denied the request{why}"
        raise errors.from_status(
            {"code": code, "reason": status.reason or "", "message": message, "details": status.details}
        )
    return patch


def _json(value: Obj) -> str:
    return msgspec.json.encode(value).decode()


def _read(review: Obj, answer: Obj, *, mutating: bool) -> tuple[_Response, Any]:
    try:
        given = response_to(review, answer)
        if isinstance(text := given.get("patch"), str):  # Go's base64 allows line breaks, which some encoders add
            given = {**given, "patch": text.replace("\r", "").replace("\n", "")}
        response = msgspec.convert(given, _Response)
        if review["apiVersion"].endswith("/v1"):
            _check_patch_type(response, mutating=mutating)
    except (WebhookFailure, msgspec.ValidationError) as error:
        raise WebhookFailure(f"received invalid webhook response: {error}") from None
    if not (mutating and response.allowed and response.patch):
        return response, None
    try:
        if not isinstance(patch := parse_json(response.patch), list | None):
            raise ValueError(Mismatch.of_type(patch, "jsonpatch.Patch").as_upstream())
        for operation in patch or ():
            if not isinstance(operation, dict | None):
                raise ValueError(Mismatch.of_type(operation, "jsonpatch.Operation").as_upstream())
    except ValueError as error:
        raise WebhookFailure(f"received undecodable patch in webhook response: {go_syntax_error(error)}") from None
    if patch and review["apiVersion"].endswith("/v1") and response.patch_type != "JSONPatch":
        raise WebhookFailure(f"unsupported patch type {quote(response.patch_type or '')}")
    return response, patch


def _check_patch_type(response: _Response, *, mutating: bool) -> None:
    if not mutating and (response.patch or response.patch_type is not None):
        raise WebhookFailure(f"validating webhook may not return response.{'patch' if response.patch else 'patchType'}")
    if response.patch and response.patch_type is None:
        raise WebhookFailure("webhook returned response.patch but not response.patchType")
    if response.patch_type is not None and not response.patch:
        raise WebhookFailure("webhook returned response.patchType but not response.patch")


async def _apply(match: Match, hook: Obj, request: Obj, patch: Any) -> bool:
    """Whether the patch changed the object."""
    attributes, before = match.attributes, request["object"]
    if before is None:
        why = "attempted to modify the object, which is not supported for this operation"
        raise errors.internal(f"admission webhook {quote(hook['name'])} {why}")
    try:
        document = json_patch(before, [operation or {} for operation in patch])
    except ApiError as error:
        raise errors.internal(error.why if isinstance(error, PatchFailure) else str(error)) from None
    try:
        after = _decoded(match, document, before)
    except Mismatch as mismatch:
        raise errors.internal(mismatch.as_upstream()) from None
    if after == before:
        return False
    if "metadata" in before:
        writes.place_in_request(attributes.context, after)
        if attributes.operation == "CREATE" and not attributes.request.subresource:
            writes.drop_server_owned(after)
        if problem := managed_fields.problem_with(after["metadata"].get("managedFields", ())):
            attributes.context.warn(_DAMAGED_MANAGED_FIELDS + problem)
            after = with_metadata(after, managedFields=dig(before, "metadata", "managedFields"))
    attributes.object = await match.taken_back(after)
    return True


def _decoded(match: Match, document: Any, before: Obj) -> dict[str, Any]:
    """Canonical and defaulted again. A subresource's own kind, such as Scale, has the schema of that kind."""
    header = {key: before[key] for key in ("kind", "apiVersion")}
    if type(document) is not dict:
        raise Mismatch(f"the patched object is not a {header['kind']}")
    if header == match.strategy.header and not match.strategy.resource.schema_name:
        _check_custom_header(match, document, before)
        document = _with_sound_metadata({**document, **header})
    else:
        kind, version = (str(document.get(key) or value) for key, value in header.items())
        if [kind, version] != list(header.values()):
            raise Mismatch(f"no kind {quote(kind)} is registered for version {quote(version)} in scheme {_SCHEME}")
        document = {**document, **header}
    if header == match.strategy.header:
        obj = match.strategy.decode_with_nulls(document, None)[0]
        match.attributes.context.document = document
    elif "metadata" in before:
        group, _, version = header["apiVersion"].rpartition("/")
        name = f"io.k8s.api.{group.partition('.')[0] or 'core'}.{version}.{header['kind']}"
        obj = decoding.decode(named_schema(name), document, match.strategy.defaults, before)[0]
    else:
        return {**header, **document}
    return {**header, **obj, "metadata": dict(obj.get("metadata") or ())}


def _check_custom_header(match: Match, document: Obj, before: Obj) -> None:
    kind, version = document.get("kind"), document.get("apiVersion", "")
    if not kind or type(kind) is not str:
        raise Mismatch("Object 'Kind' is missing")
    if version != before["apiVersion"]:
        why = f"is unstructured and is not suitable for converting to {quote(before['apiVersion'])}"
        raise errors.unclassified(f"{version or '/'}, Kind={kind} {why}")
    if kind != before["kind"] and not match.attributes.request.subresource:
        problem = FieldError.invalid("kind", kind, f"must be {before['kind']}")
        raise errors.invalid(match.strategy.resource.group, kind, match.attributes.name, [problem])


def _with_sound_metadata(document: Obj) -> Obj:
    """Upstream drops each field of a custom resource's metadata that a webhook left with the wrong type."""
    if type(given := document.get("metadata", {})) is not dict:
        raise Mismatch("system metadata was not initialized")
    sound = {}
    for key, value in given.items():
        with contextlib.suppress(Mismatch):
            decoding.decode(named_schema(OBJECT_META), {key: value})
            sound[key] = value
    return {**document, "metadata": sound}
