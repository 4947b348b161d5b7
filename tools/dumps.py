"""Generates dumps of a made-up production cluster, of any size, as `kubectl get -A -o json` would print them.

    python -m tools.dumps dump.json --nodes 5000 --pods 150000

Pods have what real ones do (environment, probes, token volumes, statuses), and workloads have budgets, spread
constraints, anti-affinity, priorities and zonal volumes. The same arguments give the same bytes.
"""

import argparse
import itertools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import msgspec

Obj = dict[str, Any]
ZONE_LABEL, HOSTNAME_LABEL = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
ZONES = ("zone-a", "zone-b", "zone-c")
ONE_ZONE = f"{ZONE_LABEL}={ZONES[0]}"  # for `--fail`
BORN, NOW = "2025-11-03T08:00:00Z", "2025-12-01T12:00:00Z"
PRIORITIES = {"critical": 100_000, "batch": -10, "system-node-critical": 2_000_001_000}
DAEMONS = ("kube-proxy", "log-agent", "node-exporter")
SIZES = ((100, 256), (100, 512), (250, 512), (250, 1024), (500, 1024), (500, 2048), (1000, 4096))  # mCPU and MiB
MACHINES = (("medium", 16, 64), ("medium", 16, 64), ("large", 32, 128))  # CPUs and GiB
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
    {"downwardAPI": {"items": [{"fieldRef": {"fieldPath": "metadata.namespace"}, "path": "namespace"}]}},
]


@dataclass
class Machine:
    name: str
    zone: str
    cpu: int  # what is still free
    memory: int
    slots: int = 110
    workloads: set[str] = field(default_factory=set)


class Generator:
    def __init__(self, nodes: int, pods: int, seed: int) -> None:
        self.random, self.node_count, self.pods_left = Random(seed), nodes, pods
        self.machines: dict[str, list[Machine]] = {zone: [] for zone in ZONES[:nodes]}

    def objects(self) -> Iterator[Obj]:
        yield from map(self.node, range(self.node_count))
        for name in ("critical", "batch"):
            yield self.header("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": PRIORITIES[name]}
        binding = {"provisioner": "disk.csi.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
        yield self.header("storage.k8s.io/v1", "StorageClass", "ssd") | binding
        for name in DAEMONS:
            if self.pods_left >= self.node_count:
                yield from self.daemon_set(name)
        for number in itertools.count():
            if not self.pods_left:
                return
            namespace = f"team-{number // 20}"
            if number % 20 == 0:
                yield self.header("v1", "Namespace", namespace) | {"status": {"phase": "Active"}}
            make = self.random.choices((self.deployment, self.stateful_set, self.job), (85, 10, 5))[0]
            yield from make(namespace, number)

    def suffix(self, length: int) -> str:
        return "".join(self.random.choices(_ALPHABET, k=length))

    def header(
        self, version: str, kind: str, name: str, namespace: str = "", owner: Obj | None = None, **more: Any
    ) -> Obj:
        uid = str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        metadata = {"creationTimestamp": BORN, "name": name, "resourceVersion": "1", "uid": uid, **more}
        if namespace:
            metadata |= {"namespace": namespace, "generation": 1}
        if owner:
            identity = {key: owner["metadata"][key] for key in ("name", "uid")}
            flags = {"blockOwnerDeletion": True, "controller": True}
            metadata["ownerReferences"] = [
                {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity, **flags}
            ]
        return {"apiVersion": version, "kind": kind, "metadata": metadata}

    def node(self, index: int) -> Obj:
        name, zone = f"node-{index + 1}", ZONES[index % len(ZONES)]
        size, cpus, gibibytes = self.random.choice(MACHINES)
        self.machines[zone].append(machine := Machine(name, zone, cpus * 1000 - 200, gibibytes * 1024 - 3072))
        labels = {HOSTNAME_LABEL: name, ZONE_LABEL: zone, "node.kubernetes.io/instance-type": size}
        labels |= {
            f"{beta}kubernetes.io/{key}": value
            for beta in ("", "beta.")
            for key, value in (("os", "linux"), ("arch", "amd64"))
        }
        health = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
        times = {"lastHeartbeatTime": NOW, "lastTransitionTime": BORN}
        rest = {"ephemeral-storage": "100Gi", "pods": "110"}
        images = self.random.sample(range(200), 20)
        status = {
            "addresses": [{"address": name, "type": "Hostname"}],
            "allocatable": {"cpu": f"{machine.cpu}m", "memory": f"{machine.memory}Mi", **rest},
            "capacity": {"cpu": str(cpus), "memory": f"{gibibytes}Gi", **rest},
            "conditions": [{**times, "status": status, "type": kind} for kind, status in health.items()],
            "images": [{"names": [f"registry.example.com/app-{n}:1.0"], "sizeBytes": (50 + n) << 20} for n in images],
            "nodeInfo": {"architecture": "amd64", "kubeletVersion": "v1.34.1", "operatingSystem": "linux"},
        }
        return self.header("v1", "Node", name, labels=labels) | {"spec": {}, "status": status}

    def template(self, name: str, size: tuple[int, int], **spec: Any) -> Obj:
        requests = {"cpu": f"{size[0]}m" if size[0] % 1000 else str(size[0] // 1000), "memory": f"{size[1]}Mi"}
        probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
        container = {
            "env": [{"name": f"SETTING_{n}", "value": self.suffix(24)} for n in range(self.random.randint(4, 14))],
            "image": f"registry.example.com/{name}:1.0",
            "imagePullPolicy": "IfNotPresent",
            "livenessProbe": probe,
            "name": "main",
            "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
            "readinessProbe": probe,
            "resources": {"limits": {"memory": requests["memory"]}, "requests": requests},
            "securityContext": {"allowPrivilegeEscalation": False, "runAsNonRoot": True},
            "terminationMessagePath": "/dev/termination-log",
            "volumeMounts": [{"mountPath": "/etc/app", "name": "config"}],
        }
        defaults = {"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler"}
        volumes = [{"configMap": {"defaultMode": 420, "name": name}, "name": "config"}]
        metadata = {"annotations": {"prometheus.io/scrape": "true"}, "labels": {"app": name, "tier": "backend"}}
        return {"metadata": metadata, "spec": {"containers": [container], "volumes": volumes, **defaults, **spec}}

    def places(self, name: str, count: int, size: tuple[int, int], *, apart: bool) -> list[Machine]:
        """Zones take turns, and of a few nodes the emptiest wins. A full cluster gives fewer than were asked for."""
        chosen: list[Machine] = []
        zones = itertools.cycle(self.random.sample(list(self.machines.values()), len(self.machines)))
        for machines in itertools.islice(zones, min(count, self.pods_left)):
            for sample in (self.random.choices(machines, k=3), machines):
                free = [each for each in sample if each.cpu >= size[0] and each.memory >= size[1] and each.slots]
                if free := [each for each in free if not (apart and name in each.workloads)]:
                    break
            else:
                break
            chosen.append(self.take(max(free, key=lambda each: each.cpu), name, size))
        if not chosen and size == SIZES[0]:
            raise SystemExit(f"{self.node_count} nodes cannot hold that many pods")
        return chosen

    def take(self, machine: Machine, name: str, size: tuple[int, int]) -> Machine:
        machine.cpu, machine.memory, machine.slots = machine.cpu - size[0], machine.memory - size[1], machine.slots - 1
        machine.workloads.add(name)
        self.pods_left -= 1
        return machine

    def pod(self, owner: Obj, machine: Machine, name: str = "", labels: Obj | None = None, **more: Any) -> Obj:
        template, prefix = owner["spec"]["template"], f"{owner['metadata']['name']}-"
        metadata = template["metadata"] | {"labels": template["metadata"]["labels"] | (labels or {})}
        namespace, token = owner["metadata"]["namespace"], f"kube-api-access-{self.suffix(5)}"
        pod = self.header(
            "v1", "Pod", name or prefix + self.suffix(8), namespace, owner, generateName=prefix, **metadata
        )
        spec = template["spec"] | more
        mount = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token, "readOnly": True}
        container = spec["containers"][0] | {"volumeMounts": [*spec["containers"][0]["volumeMounts"], mount]}
        tolerations = [
            {"effect": "NoExecute", "key": f"node.kubernetes.io/{key}", "operator": "Exists", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ]
        pod["spec"] = {"tolerations": tolerations, **spec} | {
            "containers": [container],
            "nodeName": machine.name,
            "preemptionPolicy": "PreemptLowerPriority",
            "priority": PRIORITIES.get(spec.get("priorityClassName"), 0),
            "serviceAccountName": "default",
            "volumes": [
                *spec["volumes"],
                {"name": token, "projected": {"defaultMode": 420, "sources": _TOKEN_SOURCES}},
            ],
        }
        return pod | {"status": self.running(container)}

    def running(self, container: Obj) -> Obj:
        address = "10." + ".".join(str(self.random.randrange(256)) for _ in range(3))
        kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
        status = {
            "allocatedResources": container["resources"]["requests"],
            "containerID": f"containerd://{self.random.getrandbits(256):064x}",
            "image": container["image"],
            "imageID": f"{container['image']}@sha256:{self.random.getrandbits(256):064x}",
            "lastState": {},
            "name": "main",
            "ready": True,
            "resources": container["resources"],
            "restartCount": int(self.random.random() < 0.05),
            "started": True,
            "state": {"running": {"startedAt": BORN}},
            "volumeMounts": container["volumeMounts"],
        }
        return {
            "conditions": [
                {"lastProbeTime": None, "lastTransitionTime": BORN, "status": "True", "type": each} for each in kinds
            ],
            "containerStatuses": [status],
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "qosClass": "Burstable",
            "startTime": BORN,
        }

    def workload(
        self, kind: str, name: str, namespace: str, template: Obj, count: int, owner: Obj | None = None
    ) -> Obj:
        spec = {"replicas": count, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
        counts = dict.fromkeys(("availableReplicas", "readyReplicas", "replicas"), count)
        counts["fullyLabeledReplicas" if kind == "ReplicaSet" else "updatedReplicas"] = count
        obj = self.header("apps/v1", kind, name, namespace, owner, labels=template["metadata"]["labels"])
        if kind != "StatefulSet":
            obj["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": "1"}
        return obj | {"spec": spec, "status": {"observedGeneration": 1, **counts}}

    def budget(self, name: str, namespace: str, allowed: int | str) -> Obj:
        spec = {"maxUnavailable": allowed, "selector": {"matchLabels": {"app": name}}}
        return self.header("policy/v1", "PodDisruptionBudget", name, namespace) | {"spec": spec}

    def revision(self, owner: Obj, name: str, digest: str) -> Obj:
        template = owner["spec"]["template"]
        labels = template["metadata"]["labels"] | {"controller-revision-hash": digest}
        obj = self.header("apps/v1", "ControllerRevision", name, owner["metadata"]["namespace"], owner, labels=labels)
        return obj | {"data": {"spec": {"template": {"$patch": "replace", **template}}}, "revision": 1}

    def deployment(self, namespace: str, number: int) -> Iterator[Obj]:
        name, size, draw = f"app-{number}", self.random.choice(SIZES), self.random.random()
        selector, spec = {"matchLabels": {"app": name}}, {}
        if draw < 0.3:
            strictness = "DoNotSchedule" if draw < 0.05 else "ScheduleAnyway"
            spread = {
                "labelSelector": selector,
                "maxSkew": 1,
                "topologyKey": ZONE_LABEL,
                "whenUnsatisfiable": strictness,
            }
            spec["topologySpreadConstraints"] = [spread]
        elif draw < 0.5:
            term = {"labelSelector": selector, "topologyKey": HOSTNAME_LABEL}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
            preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term, "weight": 100}]}
            spec["affinity"] = {"podAntiAffinity": required if draw < 0.4 else preferred}
        if self.random.random() < 0.1:
            spec["priorityClassName"] = "critical"
        wanted = self.random.choices((2, 3, 6, 12, 30, 100, 300), (20, 25, 20, 15, 12, 7, 1))[0]
        machines = self.places(name, min(wanted, max(self.node_count // 2, 2)), size, apart=0.3 <= draw < 0.5)
        template, digest = self.template(name, size, **spec), self.suffix(10)
        yield (deployment := self.workload("Deployment", name, namespace, template, len(machines)))
        labels = template["metadata"]["labels"] | {"pod-template-hash": digest}
        template = template | {"metadata": template["metadata"] | {"labels": labels}}
        yield (owner := self.workload("ReplicaSet", f"{name}-{digest}", namespace, template, len(machines), deployment))
        service = {"ports": [{"port": 80, "targetPort": 8080}], "selector": {"app": name}}
        yield self.header("v1", "Service", name, namespace) | {"spec": service}
        if self.random.random() < 0.5:
            yield self.budget(name, namespace, "25%")
        yield from (self.pod(owner, machine) for machine in machines)

    def stateful_set(self, namespace: str, number: int) -> Iterator[Obj]:
        name, size = f"db-{number}", self.random.choice(SIZES[3:])
        machines = self.places(name, self.random.choice((3, 3, 5)), size, apart=True)
        owner = self.workload("StatefulSet", name, namespace, self.template(name, size), len(machines))
        wish = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "50Gi"}},
            "storageClassName": "ssd",
        }
        owner["spec"] |= {"serviceName": name, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": wish}]}
        revision = f"{name}-{self.suffix(10)}"
        owner["status"] |= {"currentRevision": revision, "updateRevision": revision}
        yield from (owner, self.revision(owner, revision, revision), self.budget(name, namespace, 1))
        for index, machine in enumerate(machines):
            yield from self.volume(claim := f"data-{name}-{index}", namespace, wish, machine.zone)
            labels = {"controller-revision-hash": revision, "statefulset.kubernetes.io/pod-name": f"{name}-{index}"}
            volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
            volumes += owner["spec"]["template"]["spec"]["volumes"]
            identity = {"hostname": f"{name}-{index}", "subdomain": name, "volumes": volumes}
            yield self.pod(owner, machine, f"{name}-{index}", labels, **identity)

    def volume(self, name: str, namespace: str, wish: Obj, zone: str) -> Iterator[Obj]:
        bound = {"accessModes": wish["accessModes"], "capacity": {"storage": "50Gi"}}
        annotations = {"pv.kubernetes.io/bind-completed": "yes"}
        claim = self.header("v1", "PersistentVolumeClaim", name, namespace, annotations=annotations)
        uid = claim["metadata"]["uid"]
        yield claim | {"spec": wish | {"volumeName": f"pvc-{uid}"}, "status": {"phase": "Bound", **bound}}
        term = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
        spec = bound | {
            "claimRef": {"kind": "PersistentVolumeClaim", "name": name, "namespace": namespace, "uid": uid},
            "csi": {"driver": "disk.csi.example.com", "volumeHandle": uid},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "storageClassName": "ssd",
        }
        yield self.header("v1", "PersistentVolume", f"pvc-{uid}") | {"spec": spec, "status": {"phase": "Bound"}}

    def job(self, namespace: str, number: int) -> Iterator[Obj]:
        name, size = f"batch-{number}", self.random.choice(SIZES)
        machines = self.places(name, self.random.choice((1, 4, 20)), size, apart=False)
        job = self.header("batch/v1", "Job", name, namespace)
        template = self.template(name, size, priorityClassName="batch", restartPolicy="Never")
        labels = {"batch.kubernetes.io/controller-uid": job["metadata"]["uid"]}
        template["metadata"]["labels"] |= labels
        counts = {"backoffLimit": 100, "completions": len(machines), "parallelism": len(machines)}
        job["spec"] = {**counts, "selector": {"matchLabels": labels}, "template": template}
        yield job | {"status": {"active": len(machines), "ready": len(machines), "startTime": BORN}}
        for machine in machines:
            pod = self.pod(job, machine)
            pod["metadata"]["finalizers"] = ["batch.kubernetes.io/job-tracking"]
            yield pod

    def daemon_set(self, name: str) -> Iterator[Obj]:
        size, digest = (50, 128), self.suffix(10)
        template = self.template(
            name, size, priorityClassName="system-node-critical", tolerations=[{"operator": "Exists"}]
        )
        owner = self.header("apps/v1", "DaemonSet", name, "kube-system")
        owner["spec"] = {"selector": {"matchLabels": {"app": name}}, "template": template}
        yield from (owner, self.revision(owner, f"{name}-{digest}", digest))
        for machine in itertools.chain.from_iterable(self.machines.values()):
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [machine.name]}]}
            pin = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
            labels = {"controller-revision-hash": digest}
            yield self.pod(owner, self.take(machine, name, size), labels=labels, affinity=pin)


def write_dump(path: Path, *, nodes: int, pods: int, seed: int = 0) -> None:
    """Exactly this many nodes and pods, in three zones. 30 pods a node request about half of the CPUs."""
    with path.open("wb") as file:
        file.write(b'{\n    "apiVersion": "v1",\n    "items": [')
        for index, obj in enumerate(Generator(nodes, pods, seed).objects()):
            text = b"\n" + msgspec.json.format(msgspec.json.encode(obj, order="sorted"), indent=4)
            file.write(b"," * bool(index) + text.replace(b"\n", b"\n        "))
        file.write(b'\n    ],\n    "kind": "List"\n}\n')


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate a dump of a made-up cluster.")
    parser.add_argument("path", type=Path)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=15_000)
    parser.add_argument("--seed", type=int, default=0)
    write_dump(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
