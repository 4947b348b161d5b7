"""ServiceAccount, and the tokens that are issued for one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import Any

from kubette.api import errors
from kubette.api.errors import FieldError
from kubette.api.interfaces import API_AUDIENCES, TOKEN_ISSUER, Tokens
from kubette.api.objects import Obj, annotations_of, name_of, uid_of
from kubette.api.pods import ENFORCE_MOUNTABLE_SECRETS
from kubette.api.requests import Reply
from kubette.api.resource import Resource
from kubette.api.resources import NODES, PODS, SECRETS
from kubette.api.schema import named_schema
from kubette.api.times import timestamp
from kubette.fieldmanager import managed_fields
from kubette.kinds.printing import age_of
from kubette.registry.call import Call
from kubette.registry.decoding import Defaults
from kubette.registry.reader import Reader
from kubette.registry.strategy import Cells, Draft, Strategy
from kubette.registry.verbs import writes
from kubette.tasks import new_uid

TOKEN_REQUEST = {"kind": "TokenRequest", "apiVersion": "authentication.k8s.io/v1"}
MIN_SECONDS, MAX_SECONDS = 600, 1 << 32
# A pod's own token asks for this lifetime, and lasts a year for the sake of clients that never reload it.
PROJECTED_SECONDS, EXTENDED_SECONDS = 3607, 365 * 86400
_BINDABLE: dict[str, Resource[Any]] = {"Pod": PODS, "Secret": SECRETS, "Node": NODES}


class ServiceAccountStrategy(Strategy):
    returns_deleted_object = True
    defaults = Defaults({"authentication.v1.TokenRequestSpec": {"expirationSeconds": 3600}})

    def __init__(self, resource: Resource[Any], reader: Reader, tokens: Callable[[], Tokens], random: Random) -> None:
        super().__init__(resource)
        self._reader, self._tokens, self._random = reader, tokens, random
        self.handlers["create", "token"] = self._issue

    def prepare(self, obj: Draft) -> None:
        if "secrets" in obj:
            obj["secrets"] = [{"name": secret["name"]} if "name" in secret else {} for secret in obj["secrets"]]

    def warnings(self, obj: Obj, old: Obj | None) -> Iterator[str]:
        if ENFORCE_MOUNTABLE_SECRETS in annotations_of(obj) and not (
            old and ENFORCE_MOUNTABLE_SECRETS in annotations_of(old)
        ):
            advice = "prefer separate namespaces to isolate access to mounted secrets"
            yield f"metadata.annotations[{ENFORCE_MOUNTABLE_SECRETS}]: deprecated in v1.32+; {advice}"

    def cells(self, obj: Obj, now: float) -> Cells:
        return [name_of(obj), len(obj.get("secrets", ())), age_of(obj, now)]

    async def _issue(self, call: Call) -> Reply:
        schema = named_schema("io.k8s.api.authentication.v1.TokenRequest")
        request = call.body_as(schema, TOKEN_REQUEST)
        writes.place_in_request(call, request)
        await managed_fields.track_update(call.field_manager_for(schema, TOKEN_REQUEST), request, None)
        admitted = await call.admit(request)
        account = await call.existing()
        if problems := list(_validate_request(admitted, name_of(account))):
            subject = name_of(account) if problems[0].field == "metadata.name" else ""
            raise errors.invalid("authentication.k8s.io", "TokenRequest", subject, problems)
        if (uid := uid_of(admitted) or uid_of(account)) != uid_of(account):
            why = f"the UID in the token request ({uid}) does not match the UID of the service account"
            raise errors.conflict(self.resource, call.request.name, f"{why} ({uid_of(account)})")
        spec = {**admitted["spec"], "audiences": admitted["spec"]["audiences"] or list(API_AUDIENCES)}
        claims = await self._claims(account, spec, int(now := call.clock()))
        status = {
            "token": self._tokens().sign(claims),
            "expirationTimestamp": timestamp(now + spec["expirationSeconds"]),
        }
        metadata = {**admitted["metadata"], **_reference(account), "creationTimestamp": timestamp(now)}
        return Reply(201, {**admitted, "metadata": metadata, "spec": spec, "status": status})

    async def _claims(self, account: Obj, spec: Obj, now: int) -> Obj:
        namespace = account["metadata"]["namespace"]
        bindings = {"namespace": namespace, "serviceaccount": _reference(account)}
        if spec["boundObjectRef"] is not None:
            bindings |= await self._bindings(account, spec["boundObjectRef"])
        seconds = spec["expirationSeconds"]
        if seconds == PROJECTED_SECONDS and "pod" in bindings and set(spec["audiences"]) <= set(API_AUDIENCES):
            bindings["warnafter"], seconds = now + seconds, EXTENDED_SECONDS
        return {
            "aud": spec["audiences"],
            "exp": now + seconds,
            "iat": now,
            "iss": TOKEN_ISSUER,
            "jti": new_uid(self._random),
            "kubernetes.io": bindings,
            "nbf": now,
            "sub": f"system:serviceaccount:{namespace}:{name_of(account)}",
        }

    async def _bindings(self, account: Obj, reference: Obj) -> dict[str, Obj]:
        kind, name = reference.get("kind", ""), reference.get("name", "")
        group, _, version = reference.get("apiVersion", "").rpartition("/")
        if group or kind not in _BINDABLE:
            raise errors.bad_request(f"cannot bind token to object of type {group}/{version}, Kind={kind}")
        resource = _BINDABLE[kind]
        namespace = account["metadata"]["namespace"] if resource.namespaced else ""
        if (bound := await self._reader.latest(resource.qualified_name, namespace, name)) is None:
            raise errors.not_found(resource, name)
        bindings = {kind.lower(): _reference(bound)}
        if kind == "Pod":
            if bound["spec"].get("serviceAccountName") != name_of(account):
                raise errors.bad_request(
                    f'cannot bind token for serviceaccount "{name_of(account)}" '
                    "to pod running with different serviceaccount name."
                )
            if node_name := bound["spec"].get("nodeName"):
                node = self._reader.get("nodes", "", node_name)
                bindings["node"] = _reference(node) if node else {"name": node_name}
        if (uid := reference.get("uid", uid_of(bound))) != uid_of(bound):
            why = f"the UID in the bound object reference ({uid}) does not match the UID in record"
            why += ". The object might have been deleted and then recreated"
            raise errors.conflict(replace(resource, plural=kind), name, why)
        return bindings


def _reference(obj: Obj) -> Obj:
    return {"name": name_of(obj), "uid": uid_of(obj)}


def _validate_request(request: Obj, account_name: str) -> Iterator[FieldError]:
    if (name := request["metadata"].get("name", account_name)) != account_name:
        yield FieldError.invalid("metadata.name", name, "must match the service account name if specified")
    elif not MIN_SECONDS <= (seconds := request["spec"]["expirationSeconds"]) <= MAX_SECONDS:
        bound = "less than 10 minutes" if seconds < MIN_SECONDS else "larger than 2^32 seconds"
        yield FieldError.invalid("spec.expirationSeconds", seconds, f"may not specify a duration {bound}")
