"""Random nodes, pods and volumes that between them use every built-in plugin."""

from tests.scheduler.objects import (
    HOST,
    PREFERRED,
    REQUIRED,
    ZONE,
    among,
    claim,
    csi_node,
    manifest,
    node,
    pod,
    profile,
    shape,
    spread,
    storage_class,
    term,
    volume,
)

GPU, APPS, ZONES = "example.com/gpu", ["web", "db", "cache"], ["east", "west", "north"]
IMAGES = ["app:latest", "model:1", "tool:2"]


def some(random, share, **options):
    return {key: value for key, value in options.items() if random.random() < share}


def random_node(random, name):
    labels = some(random, 0.85, **{ZONE: random.choice(ZONES), "generation": random.choice(["2", "5", "10", "next"])})
    offers = {"memory": f"{random.randrange(3000, 9000)}Mi", "pods": random.choice(["3", "110", "110"])}
    images = [
        {"names": [image], "sizeBytes": (n + 1) * 400 << 20} for n, image in enumerate(IMAGES) if random.random() < 0.4
    ]
    taints = [
        {"key": key, "effect": random.choice(["NoSchedule", "PreferNoSchedule", "PreferNoSchedule"])}
        for key in ("spot", "noisy")
        if random.random() < 0.2
    ]
    offers |= some(random, 0.6, **{GPU: "4"})
    return node(
        name,
        f"{random.randrange(2000, 8000)}m",
        labels,
        offers,
        images,
        taints=taints,
        **some(random, 0.08, unschedulable=True),
    )


def node_preference(random):
    expression = random.choice(
        [
            {
                "key": ZONE,
                "operator": random.choice(["In", "NotIn"]),
                "values": random.sample(ZONES, random.randint(1, 2)),
            },
            {"key": "generation", "operator": random.choice(["Gt", "Lt"]), "values": ["4"]},
            {"key": "generation", "operator": random.choice(["Exists", "DoesNotExist"])},
        ]
    )
    return {"matchExpressions": [expression]}


def pod_rules(random, share):
    def one():
        return term({"app": random.choice(APPS)}, random.choice([HOST, ZONE]))

    preferred = [{"weight": random.randint(1, 100), "podAffinityTerm": one()} for _ in range(2)]
    return some(random, share, **{REQUIRED: [one()]}) | some(random, 0.3, **{PREFERRED: preferred})


def random_pod(random, name, *, on=None, priority=None, claims=()):
    node_affinity = some(
        random, 0.15, **{REQUIRED: {"nodeSelectorTerms": [node_preference(random), node_preference(random)]}}
    )
    node_affinity |= some(
        random, 0.4, **{PREFERRED: [{"weight": w, "preference": node_preference(random)} for w in (7, 50)]}
    )
    affinity = {
        "nodeAffinity": node_affinity,
        "podAffinity": pod_rules(random, 0.1),
        "podAntiAffinity": pod_rules(random, 0.15),
    }
    policies = some(random, 0.3, nodeTaintsPolicy="Honor", nodeAffinityPolicy="Ignore")
    constraints = [
        spread({"app": random.choice(APPS)}, key, random.choice(["DoNotSchedule", "ScheduleAnyway"]), **policies)
        for key in random.sample([HOST, ZONE], random.randint(1, 2))
    ]
    port = {"containerPort": 80, "hostPort": 80, **some(random, 0.5, hostIP=random.choice(["192.0.2.1", "192.0.2.2"]))}
    disk = {
        "targetPortal": "storage.example.com:3260",
        "iqn": "iqn.2024-01.com.example:a",
        "lun": 0,
        "readOnly": random.random() < 0.5,
    }
    return pod(
        name,
        random.choice([None, *[f"{random.randrange(100, 2500)}m"] * 5]),
        on=on,
        priority=priority,
        labels={"app": random.choice(APPS)},
        wants=some(random, 0.7, memory=f"{random.randrange(64, 2000)}Mi") | some(random, 0.2, **{GPU: "2"}),
        claims=claims,
        container={"image": random.choice(IMAGES), **some(random, 0.15, ports=[port])},
        affinity={kind: rules for kind, rules in affinity.items() if rules},
        **some(random, 0.35, topologySpreadConstraints=constraints),
        **some(random, 0.3, tolerations=[{"key": "spot", "operator": "Exists"}]),
        **some(random, 0.1, volumes=[{"name": "disk", "iscsi": disk}]),
    )


def random_storage(random, hosts):
    """The objects, and the names of the claims among them."""
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ZONES[:2]}]}]
    room = {"storageClassName": "dynamic", "nodeTopology": {"matchLabels": {ZONE: "east"}}, "capacity": "3Gi"}
    claims = [
        *(claim(f"local-{n}", size=f"{n + 1}Gi") for n in range(2)),
        *(claim(f"dynamic-{n}", "dynamic", size=f"{3 * n + 1}Gi") for n in range(2)),
        claim("zonal", bound_to="zonal"),
        claim("pinned", bound_to="pinned", mode="ReadWriteOncePod"),
    ]
    objects = [
        storage_class(),
        storage_class("dynamic", "csi.example.com", allowedTopologies=allowed),
        manifest("storage.k8s.io/v1", "CSIDriver", "csi.example.com", spec={"storageCapacity": True}),
        manifest("storage.k8s.io/v1", "CSIStorageCapacity", "east", **room),
        *(volume(f"disk-{n}", *random.sample(hosts, 2), size=f"{random.randint(1, 3)}Gi") for n in range(5)),
        volume("zonal", labels={ZONE: "east__west"}, storageClassName=""),
        volume("pinned", nodeAffinity={"required": among(ZONE, *ZONES[1:])}, storageClassName=""),
        *(csi_node(host, random.randint(1, 2)) for host in hosts[::2]),
    ]
    return objects + claims, [each["metadata"]["name"] for each in claims]


THREE = [{"name": "cpu", "weight": 3}, {"name": "memory"}, {"name": GPU, "weight": 2}]
STRATEGIES = [
    {"type": "LeastAllocated"},
    {"type": "MostAllocated", "resources": THREE},
    {**shape((10, 0), (40, 10), (95, 3)), "resources": THREE},
]


def configuration(seed):
    balanced = {"resources": [{"name": each["name"]} for each in THREE]} if seed % 2 else {}
    return profile(
        args={
            "NodeResourcesFit": {"scoringStrategy": STRATEGIES[seed % 3]},
            "NodeResourcesBalancedAllocation": balanced,
        }
    )
