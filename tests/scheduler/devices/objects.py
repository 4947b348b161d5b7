"""Small objects of dynamic resource allocation."""

from tests.scheduler.objects import manifest, pod

API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *expressions, **spec):
    return manifest(API, "DeviceClass", name, spec={"selectors": selectors(*expressions), **spec})


def device(name, **attributes):
    types = {bool: "bool", int: "int", str: "string"}
    return {"name": name, "attributes": {key: {types[type(value)]: value} for key, value in attributes.items()}}


def resource_slice(name, devices, *, driver=DRIVER, pool=None, generation=1, of=1, **reach):
    """On the node of the same name, unless told otherwise. `devices` may be a count."""
    listed = [device(f"gpu-{n}") for n in range(devices)] if isinstance(devices, int) else devices
    pool = {"name": pool or name, "generation": generation, "resourceSliceCount": of}
    spec = {"driver": driver, "pool": pool, "devices": listed, **(reach or {"nodeName": name})}
    return manifest(API, "ResourceSlice", name, spec=spec)


def wanting(count=1, *expressions, of="gpu", **more):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **more}


def claim_spec(*wanted, **more):
    """Each of `wanted` is one request: `wanting(...)`, or a list of them for firstAvailable."""
    requests = [
        {"name": f"r{n}", "firstAvailable": [{"name": f"s{m}", **option} for m, option in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{n}", "exactly": each}
        for n, each in enumerate(wanted or [wanting()])
    ]
    return {"devices": {"requests": requests, **more}}


def resource_claim(name, *wanted, **more):
    return manifest(API, "ResourceClaim", name, spec=claim_spec(*wanted, **more))


def claim_template(name, *wanted, metadata=None):
    return manifest(API, "ResourceClaimTemplate", name, spec={"metadata": metadata or {}, "spec": claim_spec(*wanted)})


def claiming(name, *claims, templates=(), **spec):
    entries = [{"name": each, "resourceClaimName": each} for each in claims]
    entries += [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return pod(name, None, resourceClaims=entries, **spec)


def allocation(*names, pool="a"):
    return {"devices": {"results": [{"request": "r0", "driver": DRIVER, "pool": pool, "device": n} for n in names]}}
