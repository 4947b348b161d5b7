"""Gives each namespace its default ServiceAccount and the root CA, and fills in token Secrets."""

from __future__ import annotations

import base64
from abc import abstractmethod
from typing import Any, ClassVar

from kubette.api.errors import AlreadyExists, ApiError
from kubette.api.objects import EMPTY, Key, Obj, annotations_of, is_terminating, key_of, name_of, namespace_of, uid_of
from kubette.api.resource import Resource
from kubette.api.resources import CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS
from kubette.api.types import Namespace, Secret, ServiceAccount
from kubette.controllers.base import CannotStart, Context, Controller
from kubette.controllers.edits import delete_seen, patch_seen

ACCOUNT_NAME, ACCOUNT_UID = "kubernetes.io/service-account.name", "kubernetes.io/service-account.uid"
DESCRIPTION = "kubernetes.io/description"


class _PerNamespaceController(Controller):
    """Keeps an object of one name in every active namespace."""

    resource: ClassVar[Resource[Any]]
    name: ClassVar[str]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.namespaces = self.watch(NAMESPACES, self._namespace_changed)
        self.objects = self.watch(self.resource, self._object_changed)

    @abstractmethod
    def content(self) -> Obj:
        """The fields that the object starts with."""

    def repairs(self, obj: Obj) -> Obj:
        """A merge patch that undoes what others did to it."""
        return EMPTY

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if new:
            self.queue.add((name_of(new), self.name))

    def _object_changed(self, old: Obj | None, new: Obj | None) -> None:
        if (obj := new or old) and name_of(obj) == self.name:
            self.queue.add(key_of(obj))

    async def reconcile(self, key: Key) -> None:
        namespace = self.namespaces.get("", key[0])
        if namespace is None or is_terminating(namespace):
            return
        if (obj := self.objects.get(*key)) is None:
            await self._create(key[0])
        elif patch := self.repairs(obj):
            await patch_seen(self.client, self.resource, obj, patch)

    async def _create(self, namespace: str) -> None:
        content = self.content()
        metadata = {"name": self.name, "namespace": namespace, **content.get("metadata", EMPTY)}
        header = {"apiVersion": "v1", "kind": self.resource.kind}
        try:
            await self.client.create(self.resource, {**header, **content, "metadata": metadata})
        except ApiError as error:
            if not (isinstance(error, AlreadyExists) or error.code == 404 or error.has_cause("NamespaceTerminating")):
                raise


class ServiceAccountsController(_PerNamespaceController):
    component = "serviceaccount-controller"
    resource, name = SERVICE_ACCOUNTS, "default"

    def content(self) -> Obj:
        return EMPTY


class RootCAPublisher(_PerNamespaceController):
    component = "root-ca-cert-publisher"
    resource, name = CONFIG_MAPS, "kube-root-ca.crt"

    def __init__(self, context: Context) -> None:
        if context.settings.root_ca is None:
            raise CannotStart("no root CA was given")
        self._root_ca = context.settings.root_ca
        super().__init__(context)

    def content(self) -> Obj:
        description = "The CA bundle with which pods verify the API server at its in-cluster addresses."
        return {"metadata": {"annotations": {DESCRIPTION: description}}, "data": {"ca.crt": self._root_ca()}}

    def repairs(self, obj: Obj) -> Obj:
        content, data = self.content(), obj.get("data", EMPTY)
        if data == content["data"] and annotations_of(obj).get(DESCRIPTION):
            return EMPTY
        return {**content, "data": dict.fromkeys(data) | content["data"]}


def _by_account(secret: Secret) -> tuple[Key, ...]:
    if secret.get("type") != "kubernetes.io/service-account-token":
        return ()
    return ((namespace_of(secret), annotations_of(secret).get(ACCOUNT_NAME, "")),)


def _belongs_to(secret: Secret, account: ServiceAccount) -> bool:
    return annotations_of(secret).get(ACCOUNT_UID, "") in ("", uid_of(account))


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class TokensController(Controller):
    """Keys are accounts. A token Secret is filled in while its account exists, and deleted after it."""

    component = "serviceaccount-token-controller"

    def __init__(self, context: Context) -> None:
        if context.settings.tokens is None:
            raise CannotStart("no key to sign tokens with was given")
        self._tokens = context.settings.tokens
        super().__init__(context)
        self.secrets = self.watch(SECRETS, self._secret_changed).index(_by_account)
        self._deleted: dict[Key, list[str]] = {}  # Secrets that their account may still list
        self.watch(SERVICE_ACCOUNTS, self._account_changed)

    def _secret_changed(self, old: Secret | None, new: Secret | None) -> None:
        for key in _by_account(new or old or {}):
            if old and not new:
                self._deleted.setdefault(key, []).append(name_of(old))
            self.queue.add(key)

    def _account_changed(self, old: ServiceAccount | None, new: ServiceAccount | None) -> None:
        if (account := new or old) and key_of(account) in self.secrets:
            self.queue.add(key_of(account))

    async def reconcile(self, key: Key) -> None:
        # Read after the Secrets, and live: a Secret is often created a moment after its account.
        secrets, deleted = self.secrets[key], list(self._deleted.get(key, ()))
        account = await self.client.find(SERVICE_ACCOUNTS, *key) if key[1] else None
        for secret in secrets:
            if account is None or not _belongs_to(secret, account):
                await delete_seen(self.client, SECRETS, secret)
            elif data := self._missing_data(secret, account):
                patch = {"metadata": {"annotations": {ACCOUNT_UID: uid_of(account)}}, "data": data}
                await patch_seen(self.client, SECRETS, secret, patch)
        if account:
            gone = set(deleted) - {name_of(secret) for secret in secrets}
            listed = account.get("secrets", ())
            if len(kept := [entry for entry in listed if entry.get("name") not in gone]) != len(listed):
                await patch_seen(self.client, SERVICE_ACCOUNTS, account, {"secrets": kept or None})
        if self._deleted.get(key) == deleted:
            del self._deleted[key]

    def _missing_data(self, secret: Secret, account: ServiceAccount) -> dict[str, str]:
        (namespace, name), data, missing = key_of(account), secret.get("data", EMPTY), {}
        if self.settings.root_ca and data.get("ca.crt") != (root_ca := _encoded(self.settings.root_ca())):
            missing["ca.crt"] = root_ca
        if not data.get("namespace"):
            missing["namespace"] = _encoded(namespace)
        if not data.get("token"):
            claims = {
                "iss": "kubernetes/serviceaccount",
                "sub": f"system:serviceaccount:{namespace}:{name}",
                "kubernetes.io/serviceaccount/namespace": namespace,
                "kubernetes.io/serviceaccount/secret.name": name_of(secret),
                "kubernetes.io/serviceaccount/service-account.name": name,
                "kubernetes.io/serviceaccount/service-account.uid": uid_of(account),
            }
            missing["token"] = _encoded(self._tokens().sign(claims))
        return missing
