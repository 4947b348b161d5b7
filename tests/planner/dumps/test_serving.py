"""`kubette up --from`."""

import json

from tests.support.command import kubette_up
from tests.support.dumps import (
    EXAMPLE,
    obj,
    pod,
)
from tests.support.objects import crd, widget


def test_a_served_dump_keeps_its_pods_until_kubectl_changes_something(saved):
    leaving = pod(
        "leaving", "node-1", {"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}, cpu="0"
    )
    dumped = [each for each in json.loads(EXAMPLE.read_text())["items"] if each["kind"] == "Pod"]
    service = obj("v1", "Service", "web", spec={"clusterIP": "172.20.0.9", "ports": [{"port": 80}]})
    with kubette_up("--from", EXAMPLE, "--from", saved(leaving, service, crd(), widget())) as served:
        assert served.kubectl("get", "widgets", "-o", "name") == "widget.example.com/a\n"
        assert "172.20.0.9" in served.kubectl("get", "service/web")
        pods = {
            each["metadata"]["name"]: each
            for each in json.loads(served.kubectl("get", "pods", "-A", "-o", "json"))["items"]
        }
        assert "deletionTimestamp" in pods.pop("leaving")["metadata"]
        assert {name: (each["metadata"]["uid"], each["status"]) for name, each in pods.items()} == {
            each["metadata"]["name"]: (each["metadata"]["uid"], each["status"]) for each in dumped
        }
        served.kubectl("-n", "shop", "scale", "deployment/web", "--replicas=2")
        served.kubectl("-n", "shop", "wait", "deployment/web", "--for=jsonpath={.status.replicas}=2")
