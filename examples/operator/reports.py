"""A kopf operator: each Report gets one worker pod, unless it is paused, and its status names that pod.

It compares what is with what should be, and gives the pod a fixed name, so every step can be repeated. Each operator
in `bugs/` has one classic bug, and passes an ordinary test.
"""

import contextlib

import kopf
from kubernetes import client


@contextlib.contextmanager
def ignoring(status):
    try:
        yield
    except client.ApiException as error:
        if error.status != status:
            raise


@kopf.on.create("reports")
@kopf.on.update("reports")
@kopf.on.resume("reports")
def reconcile(name, namespace, spec, patch, **_):
    if spec["paused"]:
        with ignoring(404):
            client.CoreV1Api().delete_namespaced_pod(name, namespace, grace_period_seconds=0)
        patch.status["pod"] = None
        return
    pod = {"metadata": {"name": name}, "spec": {"containers": [{"name": "worker", "image": "report:1"}]}}
    kopf.append_owner_reference(pod)
    with ignoring(409):
        client.CoreV1Api().create_namespaced_pod(namespace, pod)
    patch.status["pod"] = name
