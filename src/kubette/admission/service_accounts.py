"""Gives a pod its service account, with that account's token volume and image pull secrets."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from kubette.api.errors import quote
from kubette.api.memo import by_identity_and_value
from kubette.api.objects import Obj, annotations_of, dig
from kubette.api.pods import ENFORCE_MOUNTABLE_SECRETS, MIRROR_ANNOTATION
from kubette.api.references import projected_sources
from kubette.registry.admission import Attributes, Plugin
from kubette.registry.reader import Reader
from kubette.tasks import Scope, random_suffix

MOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
VOLUME_PREFIX = "kube-api-access-"
# Token volumes take their random names in turn from a few, so that a workload's pods can share their specs.
VOLUME_NAMES = 16
_CONTAINER_LISTS = ("initContainers", "containers")
_PROJECTION = {
    "sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {
            "downwardAPI": {
                "items": [{"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}]
            }
        },
    ],
    "defaultMode": 0o644,
}


class ServiceAccount(Plugin):
    targets = ("pods", "pods/ephemeralcontainers")
    operations = ("CREATE", "UPDATE")

    def __init__(self, reader: Reader, scope: Scope) -> None:
        super().__init__(reader)
        random = scope.random("token volumes")
        self._volume_names = [VOLUME_PREFIX + random_suffix(random) for _ in range(VOLUME_NAMES)]
        self._turns: dict[str, int] = {}  # by namespace

    async def mutate(self, attributes: Attributes) -> None:
        if attributes.old:
            return
        if MIRROR_ANNOTATION not in annotations_of(attributes.object):
            spec = attributes.object["spec"]
            account = await self._account(attributes, spec.get("serviceAccountName", "default"))
            mounts = spec.get("automountServiceAccountToken", account.get("automountServiceAccountToken", True))
            spec = _with_account(spec, self._volume_name(attributes.namespace) if mounts else "")
            if "imagePullSecrets" in account and "imagePullSecrets" not in spec:
                spec = {**spec, "imagePullSecrets": account["imagePullSecrets"]}
            attributes.replace_spec(spec)
            if ENFORCE_MOUNTABLE_SECRETS not in annotations_of(account):
                return  # validation would only find the account again
        await self.validate(attributes)

    async def validate(self, attributes: Attributes) -> None:
        if attributes.old and not attributes.request.subresource:
            return
        spec = attributes.object["spec"]
        if MIRROR_ANNOTATION in annotations_of(attributes.object):
            why = _mirror_pod_problem(spec)
        elif "serviceAccountName" not in spec:
            why = f"no service account specified for pod {attributes.namespace}/{attributes.name}"
        else:
            account = await self._account(attributes, spec["serviceAccountName"])
            enforced = annotations_of(account).get(ENFORCE_MOUNTABLE_SECRETS) in ("1", "t", "T", "true", "True", "TRUE")
            why = next(_unlisted_secrets(spec, account), "") if enforced else ""
        if why:
            raise attributes.forbidden(why)

    async def _account(self, attributes: Attributes, name: str) -> Obj:
        if account := await self.reader.look_up("serviceaccounts", attributes.namespace, name):
            return account
        raise attributes.forbidden(
            f"error looking up service account {attributes.namespace}/{name}: serviceaccount {quote(name)} not found"
        )

    def _volume_name(self, namespace: str) -> str:
        if len(self._turns) > 10_000:
            self._turns.clear()
        turn = self._turns[namespace] = self._turns.get(namespace, len(self._turns)) + 1
        return self._volume_names[turn % VOLUME_NAMES]


@by_identity_and_value
def _with_account(spec: Obj, volume_name: str) -> Obj:
    """Without a volume name, no token is mounted."""
    account = spec.get("serviceAccountName", "default")
    result = {**spec, "serviceAccountName": account, "serviceAccount": account}
    if not volume_name:
        return result
    volumes = spec.get("volumes", ())
    existing = next((volume["name"] for volume in volumes if volume["name"].startswith(VOLUME_PREFIX)), None)
    needed = False
    for field in _CONTAINER_LISTS:
        if containers := spec.get(field):
            result[field] = [_with_mount(container, existing or volume_name) for container in containers]
            needed = needed or any(new is not old for new, old in zip(result[field], containers, strict=True))
    if needed and not existing:
        result["volumes"] = [*volumes, _token_parts(volume_name)[0]]
    return result


def _with_mount(container: Obj, volume_name: str) -> Obj:
    mounts = container.get("volumeMounts", ())
    if any(mount["mountPath"] == MOUNT_PATH for mount in mounts):
        return container
    return {**container, "volumeMounts": [*mounts, _token_parts(volume_name)[1]]}


@functools.lru_cache(maxsize=256)
def _token_parts(name: str) -> tuple[Obj, Obj]:
    return {"name": name, "projected": _PROJECTION}, {"name": name, "readOnly": True, "mountPath": MOUNT_PATH}


def _mirror_pod_problem(spec: Obj) -> str:
    sources = projected_sources(spec)
    if "serviceAccountName" in spec:
        return "a mirror pod may not reference service accounts"
    if "imagePullSecrets" in spec or any(_secret_uses(spec)) or any("secret" in source for source in sources):
        return "a mirror pod may not reference secrets"
    if any("serviceAccountToken" in source for source in sources):
        return "a mirror pod may not use ServiceAccountToken volume projections"
    return ""


def _secret_uses(spec: Obj) -> Iterator[tuple[str, str]]:
    """Each secret's name, with the words for its use."""
    for volume in spec.get("volumes", ()):
        if name := dig(volume, "secret", "secretName"):
            yield name, f"volume with secret.secretName={quote(name)}"
    for field, prefix in (("initContainers", "init "), ("containers", ""), ("ephemeralContainers", "ephemeral ")):
        for container in spec.get(field) or ():
            user = f"{prefix}container {container['name']}"
            for variable in container.get("env", ()):
                if name := dig(variable, "valueFrom", "secretKeyRef", "name"):
                    yield name, f"{user} with envVar {variable['name']} referencing secret.secretName={quote(name)}"
            for source in container.get("envFrom", ()):
                if name := dig(source, "secretRef", "name"):
                    yield name, f"{user} with envFrom referencing secret.secretName={quote(name)}"


def _unlisted_secrets(spec: Obj, account: Obj) -> Iterator[str]:
    refusal = f"is not allowed because service account {account['metadata']['name']} does not reference that"
    mountable = {secret.get("name") for secret in account.get("secrets", ())}
    yield from (f"{use} {refusal} secret" for name, use in _secret_uses(spec) if name not in mountable)
    for index, secret in enumerate(spec.get("imagePullSecrets", ())):
        if secret not in account.get("imagePullSecrets", ()):
            yield f"imagePullSecrets[{index}].name={quote(secret.get('name', ''))} {refusal} imagePullSecret"
