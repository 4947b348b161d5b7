"""Small workloads for the tests. Each is called "app", and selects the label app=app."""

LABELS = {"app": "app"}
SELECTOR = {"matchLabels": LABELS}


def template(image="one", **spec):
    return {"metadata": {"labels": LABELS}, "spec": {"containers": [{"name": "main", "image": image}], **spec}}


def with_image(image):
    """A merge patch."""
    return {"spec": {"template": template(image)}}


def workload(api_version, kind, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "app"}, "spec": spec}


def _apps(kind, spec):
    return workload("apps/v1", kind, {"selector": SELECTOR, "template": template(), **spec})


def deployment(replicas, **spec):
    return _apps("Deployment", {"replicas": replicas, **spec})


def replica_set(replicas, **spec):
    return _apps("ReplicaSet", {"replicas": replicas, **spec})


def stateful_set(replicas, **spec):
    return _apps("StatefulSet", {"replicas": replicas, "serviceName": "app", **spec})


def daemon_set(**spec):
    return _apps("DaemonSet", spec)


def job(**spec):
    return workload("batch/v1", "Job", {"template": template(restartPolicy="Never"), **spec})


def cron_job(schedule, **spec):
    return workload("batch/v1", "CronJob", {"schedule": schedule, "jobTemplate": {"spec": job()["spec"]}, **spec})


def autoscaler(most, **spec):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"}
    return workload(
        "autoscaling/v2", "HorizontalPodAutoscaler", {"scaleTargetRef": target, "maxReplicas": most, **spec}
    )


def pod(name, **metadata):
    return {**template(), "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": LABELS, **metadata}}


def node(name, labels=None, taints=()):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"taints": list(taints)},
    }


async def add_node(stage, name, labels=None, taints=()):
    """Without the not-ready taint that admission gives a new node."""
    return await stage.patch(await stage.create(node(name, labels)), {"spec": {"taints": list(taints)}})


def rolling(**limits):
    return {"type": "RollingUpdate", "rollingUpdate": limits}


CLAIMS = [
    {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
]
HALF_CPU = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}},
}
TEMPLATE = {
    **template(),
    "spec": {"containers": [{"name": "main", "image": "one", "resources": {"requests": {"cpu": "1"}}}]},
}
