"""Only the status remembers the pod, and a crash can come between creating the pod and writing the status."""

import kopf
from kubernetes import client


@kopf.on.create("reports")
@kopf.on.update("reports")
@kopf.on.resume("reports")
def start_worker(name, namespace, spec, status, patch, **_):
    if not spec["paused"] and "pod" not in status:
        pod = {
            "metadata": {"generateName": f"{name}-"},
            "spec": {"containers": [{"name": "worker", "image": "report:1"}]},
        }
        kopf.append_owner_reference(pod)
        patch.status["pod"] = client.CoreV1Api().create_namespaced_pod(namespace, pod).metadata.name
