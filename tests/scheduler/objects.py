"""Small objects for the scheduler's tests."""

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def manifest(api_version, kind, name, labels=None, **fields):
    metadata = {"name": name, **({"labels": labels} if labels else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu="4", labels=None, offers=None, images=(), **spec):
    amounts = {"cpu": cpu, "memory": "8Gi", "pods": "110", **(offers or {})}
    status = {"capacity": amounts, "allocatable": amounts, "images": list(images)}
    return manifest("v1", "Node", name, {HOST: name, **(labels or {})}, spec=spec, status=status)


def pod(name, cpu="1", *, on=None, priority=None, labels=None, wants=None, claims=(), container=None, **spec):
    resources = {"requests": {**({"cpu": cpu} if cpu else {}), **(wants or {})}, "limits": wants or {}}
    spec["containers"] = [{"name": "main", "image": "app", "resources": resources, **(container or {})}]
    if on:
        spec["nodeName"] = on
    if priority is not None:
        spec |= {"priorityClassName": f"p{priority}", "priority": priority}
    if claims:
        spec["volumes"] = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]
    return manifest("v1", "Pod", name, labels, spec={"terminationGracePeriodSeconds": 0, **spec})


def priority_class(value):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", f"p{value}", value=value)


def budget(name, labels, allowed, disrupted=()):
    status = {"disruptionsAllowed": allowed, "disruptedPods": dict.fromkeys(disrupted, "2026-01-01T00:00:00Z")}
    spec = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, status=status)


def term(labels, key=HOST, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **more}


def spread(labels, key=ZONE, rule="DoNotSchedule", **more):
    return {**term(labels, key), "maxSkew": 1, "whenUnsatisfiable": rule, **more}


def among(key, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]}


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", **fields}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **fields)


def volume(name, *hosts, size="1Gi", labels=None, **spec):
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "csi.example.com", "volumeHandle": name},
        **({"nodeAffinity": {"required": among(HOST, *hosts)}} if hosts else {}),
        **spec,
    }
    return manifest("v1", "PersistentVolume", name, labels, spec=spec, status={"phase": "Available"})


def claim(name, storage="local", size="1Gi", mode="ReadWriteOnce", bound_to=None):
    spec = {"storageClassName": storage, "accessModes": [mode], "resources": {"requests": {"storage": size}}}
    made = manifest("v1", "PersistentVolumeClaim", name, spec=spec)
    if bound_to:
        spec["volumeName"] = bound_to
        made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return made


def csi_node(name, limit):
    driver = {"name": "csi.example.com", "nodeID": name, "allocatable": {"count": limit}}
    return manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]})


def profile(*enabled, disabled=(), args=None, **points):
    """A configuration with one profile. A plugin is a name, or a name and a weight."""
    enabled = [{"name": each} if isinstance(each, str) else {"name": each[0], "weight": each[1]} for each in enabled]
    plugins = {"multiPoint": {"enabled": enabled, "disabled": [{"name": name} for name in disabled]}, **points}
    config = [{"name": name, "args": values} for name, values in (args or {}).items()]
    return {"profiles": [{"plugins": plugins, "pluginConfig": config}]}


def shape(*points):
    ratio = {"shape": [{"utilization": utilization, "score": score} for utilization, score in points]}
    return {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": ratio}
