"""CertificateSigningRequest: an approver writes its decision through /approval, a signer the rest through /status."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubette.api import names
from kubette.api.errors import FieldError, quote
from kubette.api.objects import Obj, name_of, with_value
from kubette.api.resource import Resource
from kubette.api.times import age
from kubette.formats import pem
from kubette.kinds.printing import age_of, text_at
from kubette.registry import checks
from kubette.registry.checks import Errors
from kubette.registry.strategy import Cells, Context, Draft, Strategy, SubresourceStrategy

_DECISIONS = ("Approved", "Denied")
_FINAL = (*_DECISIONS, "Failed")
_REQUESTER = ("username", "uid", "groups", "extra")
_USAGES = (
    *("any", "cert sign", "client auth", "code signing", "content commitment", "crl sign", "data encipherment"),
    *("decipher only", "digital signature", "email protection", "encipher only", "ipsec end system", "ipsec tunnel"),
    *("ipsec user", "key agreement", "key encipherment", "microsoft sgc", "netscape sgc", "ocsp signing", "s/mime"),
    *("server auth", "signing", "timestamping"),
)
_MAX_DOMAIN_LENGTH, _MAX_SIGNER_LENGTH = 253, 571


class CertificateSigningRequestStrategy(Strategy):
    name_rule = staticmethod(names.path_segment)
    status_untracked = (("spec",), ("status", "conditions"))
    selectable_fields = {"spec.signerName": text_at("spec", "signerName")}

    def __init__(self, resource: Resource[Any]) -> None:
        super().__init__(resource)
        self.subresources[""] = SubresourceStrategy(self._prepare_whole, self.validate, [("spec",), ("status",)])
        untracked = [("spec",), ("status", "certificate")]
        self.subresources["approval"] = SubresourceStrategy(_prepare_approval, _validate_progress, untracked)

    def prepare_create(self, context: Context, obj: Draft) -> None:
        asked = {key: value for key, value in obj["spec"].items() if key not in _REQUESTER}
        obj["spec"] = asked | context.request.user.info

    def prepare_update(self, context: Context, obj: Draft, old: Obj) -> None:
        obj["spec"] = old["spec"]

    def prepare_status(self, context: Context, obj: Draft, old: Obj) -> None:
        conditions = _conditions_of(obj)
        for decision in _DECISIONS:
            recorded = _conditions_of(old, decision)
            if len(_conditions_of(obj, decision)) == len(recorded):  # otherwise validation refuses the write
                restored = iter(recorded)
                conditions = [next(restored) if each["type"] == decision else each for each in conditions]
        obj["spec"] = old["spec"]
        obj["status"] = with_value(obj["status"], ("conditions",), _stamped(conditions, old, context.now()))

    def validate(self, obj: Obj, old: Obj | None) -> Errors:
        if old:
            return
        spec = obj["spec"]
        if problem := pem.request_problem(spec["request"]):
            yield FieldError.invalid("spec.request", spec["request"], problem)
        yield from checks.required(spec, "spec", "usages")
        seen: set[str] = set()
        for usage, at in checks.items(spec, "usages", "spec"):
            yield from checks.one_of(usage, _USAGES, at)
            yield from checks.unique(usage, seen, at)
        yield from _validate_signer(spec["signerName"], "spec.signerName")
        if (seconds := spec.get("expirationSeconds", 600)) < 600:
            why = "may not specify a duration less than 600 seconds (10 minutes)"
            yield FieldError.invalid("spec.expirationSeconds", seconds, why)

    def validate_status(self, obj: Obj, old: Obj) -> Errors:
        yield from _validate_progress(obj, old)
        for kind in _DECISIONS:
            if len(_conditions_of(obj, kind)) > len(_conditions_of(old, kind)):
                yield FieldError.forbidden(
                    "status.conditions", f"updates may not add a condition of type {quote(kind)}"
                )
        certificate, before = obj["status"].get("certificate"), old["status"].get("certificate")
        if certificate != before:
            if certificate and (problem := pem.certificate_problem(certificate)):
                yield FieldError.invalid("status.certificate", "<certificate data>", problem)
            if before:
                yield FieldError.forbidden("status.certificate", "updates may not modify existing certificate content")

    def cells(self, obj: Obj, now: float) -> Cells:
        spec = obj["spec"]
        states = [next((each for each in reversed(_DECISIONS) if _conditions_of(obj, each)), "Pending")]
        states += ["Failed"] if _conditions_of(obj, "Failed") else []
        states += ["Issued"] if "certificate" in obj["status"] else []
        lifetime = age(spec["expirationSeconds"]) if "expirationSeconds" in spec else "<none>"
        return [
            name_of(obj),
            age_of(obj, now),
            spec["signerName"],
            spec.get("username", ""),
            lifetime,
            ",".join(states),
        ]


def _conditions_of(request: Obj, only: str | None = None) -> list[Obj]:
    return [each for each in request["status"].get("conditions", ()) if only in (None, each["type"])]


def _stamped(conditions: Sequence[Obj], old: Obj, now: str) -> list[Obj] | None:
    since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in _conditions_of(old)}
    return [
        {
            **each,
            "lastUpdateTime": each["lastUpdateTime"] or now,
            "lastTransitionTime": each["lastTransitionTime"] or since.get((each["type"], each["status"])) or now,
        }
        for each in conditions
    ] or None


def _prepare_approval(context: Context, obj: Draft, old: Obj) -> None:
    conditions = _stamped(_conditions_of(obj), old, context.now())
    obj["spec"], obj["status"] = old["spec"], with_value(old["status"], ("conditions",), conditions)


def _validate_progress(request: Obj, old: Obj) -> Errors:
    seen: set[str] = set()
    for condition, at in checks.items(request["status"], "conditions", "status"):
        kind = condition["type"]
        yield from checks.required(condition, at, "type")
        statuses = ("True",) if kind in _FINAL else ("False", "True", "Unknown")
        yield from checks.required_one_of(condition["status"], statuses, f"{at}.status")
        yield from checks.unique(kind, seen, f"{at}.type")
        if kind in _DECISIONS and seen.issuperset(_DECISIONS):
            yield FieldError.invalid("status.conditions", kind, "Approved and Denied conditions are mutually exclusive")
    for kind in _FINAL:
        if len(_conditions_of(request, kind)) < len(_conditions_of(old, kind)):
            yield FieldError.forbidden("status.conditions", f"updates may not remove a condition of type {quote(kind)}")


def _validate_signer(name: str, path: str) -> Errors:
    domain, _, rest = name.partition("/")
    if not name:
        yield FieldError.required(path)
    elif name == "kubernetes.io/legacy-unknown":
        yield FieldError.invalid(path, name, "the legacy signerName is not allowed via this API version")
    elif name.count("/") != 1:
        why = "must be a fully qualified domain and path of the form 'example.com/signer-name'"
        yield FieldError.invalid(path, name, why)
    else:
        for text, rule in ((domain, names.dns_label), (rest, names.dns_subdomain)):
            if (label := next(filter(rule, text.split(".")), None)) is not None:
                for problem in rule(label):
                    yield FieldError.invalid(path, text, f"validating label {quote(label)}: {problem}")
        if "." not in domain:
            yield FieldError.invalid(path, domain, "should be a domain with at least two segments separated by dots")
        for text, limit in ((domain, _MAX_DOMAIN_LENGTH), (name, _MAX_SIGNER_LENGTH)):
            if len(text) > limit:
                yield FieldError.too_long(path, limit)
