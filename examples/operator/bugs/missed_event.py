"""Acts on the change from paused to running, which a watch need never show."""

import kopf
from kubernetes import client


@kopf.on.update("reports", field="spec.paused", old=True, new=False)
def start_worker(name, namespace, patch, **_):
    pod = {"metadata": {"name": name}, "spec": {"containers": [{"name": "worker", "image": "report:1"}]}}
    kopf.append_owner_reference(pod)
    try:
        client.CoreV1Api().create_namespaced_pod(namespace, pod)
    except client.ApiException as error:
        if error.status != 409:
            raise
    patch.status["pod"] = name
