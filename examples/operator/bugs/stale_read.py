"""Trusts its index to know of the pod that it has just created, though an index lags behind the cluster."""

import time

import kopf
from kubernetes import client


@kopf.index("pods", labels={"report": kopf.PRESENT})
def workers(name, labels, **_):
    return {labels["report"]: name}


@kopf.on.event("reports")
def start_worker(type, name, namespace, spec, patch, workers, **_):
    if type == "DELETED" or spec["paused"]:
        return
    if name in workers:
        patch.status["pod"] = min(workers[name])
        return
    metadata = {"generateName": f"{name}-", "labels": {"report": name}}
    pod = {"metadata": metadata, "spec": {"containers": [{"name": "worker", "image": "report:1"}]}}
    kopf.append_owner_reference(pod)
    patch.status["pod"] = client.CoreV1Api().create_namespaced_pod(namespace, pod).metadata.name
    time.sleep(0.2)  # for the index to catch up, which makes the race rare but does not end it
