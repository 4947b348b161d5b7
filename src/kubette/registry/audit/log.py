"""Writes an Event for each stage of each request that the policy selects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from kubette.api.errors import ApiError
from kubette.api.objects import Obj
from kubette.api.requests import Reply, Request, User
from kubette.api.times import micro_timestamp
from kubette.registry.audit.policy import Level, Policy, Rule, Stage
from kubette.tasks import new_uid
from kubette.telemetry.logs import Logger, Stream, quoted
from kubette.telemetry.masking import MASK, mask_text
from kubette.telemetry.metrics import Family, Sample

if TYPE_CHECKING:
    from kubette.registry.registry import Dispatch, Registry

EVENTS = Family("apiserver_audit_event_total", "counter", "Audit events that were made.")
ERRORS = Family("apiserver_audit_error_total", "counter", "Audit events that could not be written.", ("plugin",))
_DECISION, _REASON = "authorization.k8s.io/decision", "authorization.k8s.io/reason"
_PATCHES = "patch.webhook.admission.k8s.io/"  # these annotations show part of the object
# All other annotations are written by webhooks and policies, which may quote the object.
_OWN_WORDS = ("authorization.k8s.io/", "mutation.webhook.admission.k8s.io/", "failed-open.")

log = Logger("audit")


class Origin(NamedTuple):
    audit_id: str
    uri: str
    received_at: float
    user: User | None  # None if authentication failed
    addresses: Sequence[str] = ()


class AuditLog:
    """As an interceptor it notes each authorization, and records the requests that never pass the server."""

    def __init__(self, registry: Registry, policy: Policy, file: Stream) -> None:
        self.policy, self.now = policy, registry.scope.now
        self._authorizer, self._file = registry.authorizer, file
        self._random = registry.scope.random(f"local audit from {registry.store.cache.revision}")
        self._events = self._errors = 0
        self._failing = False

    def begin(self, request: Request, origin: Origin) -> Record | None:
        rule = self.policy.rule_for(request, origin.user)
        return Record(self, rule, request, origin) if rule and rule.level != "None" else None

    async def __call__(self, request: Request, proceed: Dispatch) -> Reply:
        record = None
        if request.is_local:
            record = self.begin(request, Origin(new_uid(self._random), _uri_of(request), self.now(), request.user))
        if request.annotations is not None:
            decision = self._authorizer.decide(request)
            request.annotations |= {_DECISION: "allow" if decision.allowed else "forbid", _REASON: decision.reason}
        if record is None:
            return await proceed(request)
        try:
            reply = await proceed(request)
        except ApiError as error:
            record.write("ResponseComplete", error.code, error.status)
            raise
        except Exception:
            record.write("Panic", 500)
            raise
        record.write("ResponseStarted" if request.verb == "watch" else "ResponseComplete", reply.code, reply.body)
        return reply

    def append(self, event: Obj) -> None:
        """A full disk costs events, and never a request."""
        self._events += 1
        try:
            line = msgspec.json.encode(event, enc_hook=dict).decode()
        except UnicodeEncodeError:  # a URL's bytes need not be UTF-8
            line = quoted(event)
        try:
            self._file.write(mask_text(line) + "\n")
        except OSError as error:
            self._errors += 1
            if not self._failing:
                log.error("Audit events are being lost", error)
            self._failing = True
        else:
            self._failing = False

    def samples(self) -> Iterator[Sample]:
        yield EVENTS, (), self._events
        yield ERRORS, ("log",), self._errors


class Record:
    """Of one request."""

    def __init__(self, audit: AuditLog, rule: Rule, request: Request, origin: Origin) -> None:
        self._audit, self._request, self._origin = audit, request, origin
        self._confidential = request.is_confidential
        self._level: Level = "Metadata" if self._confidential else rule.level
        self._omitted = (*(audit.policy.omit_stages or ()), *(rule.omit_stages or ()))
        own_choice = rule.omit_managed_fields
        self._omit_managed_fields = audit.policy.omit_managed_fields if own_choice is None else own_choice
        request.annotations = {}
        if origin.user:
            self.write("RequestReceived")

    def write(self, stage: Stage, code: int = 0, answer: object = None) -> None:
        if stage in self._omitted:
            return
        request, origin, level = self._request, self._origin, self._level
        event: dict[str, Any] = {"kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": level}
        event |= {"auditID": origin.audit_id, "stage": stage, "requestURI": origin.uri, "verb": request.verb}
        event["user"] = origin.user.info if origin.user else {}
        known: dict[str, Any] = {"sourceIPs": origin.addresses, "userAgent": request.user_agent}
        known["objectRef"] = request.plural and _reference(request, request.body if code else None)
        if code:
            known["impersonatedUser"] = origin.user and request.user is not origin.user and request.user.info
            known["responseStatus"] = self._status(code, answer)
            known["requestObject"] = level != "Metadata" and self._shown(request.body)
            known["responseObject"] = level == "RequestResponse" and type(answer) is dict and self._shown(answer)
        known["requestReceivedTimestamp"] = micro_timestamp(origin.received_at)
        known["stageTimestamp"] = micro_timestamp(self._audit.now() if code else origin.received_at)
        known["annotations"] = dict(self._annotations())
        self._audit.append(event | {key: value for key, value in known.items() if value})

    def _annotations(self) -> Iterator[tuple[str, str]]:
        for key, text in sorted((self._request.annotations or {}).items()):
            if self._level != "Metadata" or not key.startswith(_PATCHES):
                yield key, MASK if self._confidential and not key.startswith(_OWN_WORDS) else text

    def _status(self, code: int, answer: Any) -> Obj:
        if type(answer) is not dict or answer.get("kind") != "Status" or answer.get("apiVersion") != "v1":
            return {"metadata": {}, "code": code}
        status = {key: answer[key] for key in ("status", "message", "reason", "details") if key in answer}
        if self._confidential and self._request.body is not None and code >= 400:
            status = {**status, "message": MASK}  # a complaint may quote what it is about
            status.pop("details", None)
        return {"metadata": {}, **status, "code": code}

    def _shown(self, body: Any) -> Any:
        if not self._omit_managed_fields or type(body) is not dict:
            return body
        if type(items := body.get("items")) is list:
            body = {**body, "items": [self._shown(item) for item in items]}
        if type(metadata := body.get("metadata")) is dict:
            body = {**body, "metadata": {key: value for key, value in metadata.items() if key != "managedFields"}}
        return body


def _reference(request: Request, body: Any) -> Obj:
    is_namespace = request.plural == "namespaces" and not request.group
    reference = {
        "resource": request.plural,
        "namespace": request.name if is_namespace else request.namespace,
        "name": request.name,
        "uid": "",
        "apiGroup": request.group,
        "apiVersion": request.version,
        "resourceVersion": "",
        "subresource": request.subresource,
    }
    if request.verb in ("create", "update") and type(body) is dict and type(given := body.get("metadata")) is dict:
        for key in ("name", "uid", "resourceVersion"):
            if type(given.get(key)) is str:
                reference[key] = reference[key] or given[key]
    return {key: value for key, value in reference.items() if value}


def _uri_of(request: Request) -> str:
    """The one that the request would have over HTTP."""
    root = f"/apis/{request.group}" if request.group else "/api"
    scope = request.namespace and f"namespaces/{request.namespace}"
    parts = (root, request.version, scope, request.plural, request.name, request.subresource)
    options = {**request.options, "watch": "true"} if request.verb == "watch" else request.options
    return "/".join(filter(None, parts)) + (f"?{urlencode(options)}" if options else "")
