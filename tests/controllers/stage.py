"""Small objects, and a way to run chosen controllers on a `Plane`."""

from kubette.api.objects import key_of
from kubette.api.requests import ADMIN
from kubette.api.resources import EVENTS
from kubette.controllers.manager import start_controllers
from kubette.controllers.settings import Settings
from kubette.controllers.storage.matching import DRIVER

HOLD = "example.com/hold"
HOST_PATH = {"hostPath": {"path": "/data"}}
WEB = {"app": "web"}


async def start(plane, *names, **settings):
    """Returns their scope, which stops them."""
    scope = plane.scope.child("controllers")
    assert list(start_controllers(plane.registry.client(ADMIN), scope, names, Settings(**settings))) == list(names)
    await plane.settle()
    return scope


async def add(plane, obj):
    """Create it, and return it as the controllers leave it."""
    return await settled(plane, await plane.create(obj))


async def settled(plane, obj):
    await plane.settle()
    return await plane.current(obj)


async def reasons(plane, obj):
    """Of the object's events, sorted."""
    await plane.settle()
    events = await plane.client.list(EVENTS)
    return sorted(event["reason"] for event in events if key_of({"metadata": event["involvedObject"]}) == key_of(obj))


def writes(plane, plural):
    changes = (each for each in plane.requests if each.verb not in ("get", "list", "watch"))
    return [each for each in changes if each.plural == plural and each.user_agent != "test"]


def core(kind, name, fields=None, **metadata):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}, **(fields or {})}


def owned_by(*owners, **flags):
    return [
        {"apiVersion": each["apiVersion"], "kind": each["kind"], **flags}
        | {key: each["metadata"][key] for key in ("name", "uid")}
        for each in owners
    ]


def config_map(name, *owners, block=False, **metadata):
    return core("ConfigMap", name, ownerReferences=owned_by(*owners, blockOwnerDeletion=block), **metadata)


def readiness(status):
    return {"conditions": [{"type": "Ready", "status": str(status)}]}


def node(name, ready=True, **metadata):
    return core("Node", name, {"status": readiness(ready)}, **metadata)


def pod(name, on=None, *, ip=None, ready=None, spec=None, container=None, **metadata):
    containers = [{"name": "main", "image": "app", **(container or {})}]
    fields = {"spec": {"containers": containers, **({"nodeName": on} if on else {}), **(spec or {})}}
    if ready is not None:
        fields["status"] = {
            "phase": "Running",
            **readiness(ready),
            **({"podIPs": [{"ip": ip}], "podIP": ip} if ip else {}),
        }
    return core("Pod", name, fields, **metadata)


def service(name, **spec):
    return core("Service", name, {"spec": {"ports": [{"port": 80}], **spec}})


def widget(name, **metadata):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, **metadata}}


def volume(name, size="1Gi", source=HOST_PATH, **spec):
    return core(
        "PersistentVolume",
        name,
        {"spec": {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], **source, **spec}},
    )


def claim(name, size="1Gi", **spec):
    fields = {"spec": {"resources": {"requests": {"storage": size}}, "accessModes": ["ReadWriteOnce"], **spec}}
    return core("PersistentVolumeClaim", name, fields)


def csi(handle, driver=DRIVER):
    return {"csi": {"driver": driver, "volumeHandle": handle}}


def user(name, on, *claims):
    return pod(
        name, on, spec={"volumes": [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]}
    )


def budget(**spec):
    return core(
        "PodDisruptionBudget", "web", {"apiVersion": "policy/v1", "spec": {"selector": {"matchLabels": WEB}, **spec}}
    )


def replica_set(replicas):
    template = {"metadata": {"labels": WEB}, "spec": pod("")["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": WEB}, "template": template}
    return core("ReplicaSet", "web", {"apiVersion": "apps/v1", "spec": spec})


def quota(hard, **spec):
    return core("ResourceQuota", "limits", {"spec": {"hard": hard, **spec}})


def sized(name, on=None, **requests):
    return pod(name, on, container={"resources": {"requests": requests}})
