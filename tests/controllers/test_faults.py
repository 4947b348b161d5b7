"""A busy story with lagging watches, refused and lost writes and restarts ends as a calm one does."""

from random import Random

import pytest

from kubette.api import errors
from kubette.api.objects import dig, finalizers_of, name_of
from kubette.api.resources import (
    CONFIG_MAPS,
    ENDPOINT_SLICES,
    ENDPOINTS,
    NAMESPACES,
    NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    POD_DISRUPTION_BUDGETS,
    PODS,
    RESOURCE_QUOTAS,
    SERVICES,
    VOLUME_ATTACHMENTS,
)
from kubette.controllers.names import CONTROLLERS, WORKLOAD_CONTROLLERS
from kubette.controllers.nodes.taints import OUT_OF_SERVICE
from kubette.controllers.storage.attachments import MANAGED_ANNOTATION
from kubette.controllers.storage.matching import DRIVER
from tests.controllers import stage as s
from tests.controllers.differential import is_controller_write
from tests.support.plane import running_plane

NAMES = [name for name in CONTROLLERS if name not in WORKLOAD_CONTROLLERS]
KEYS = dict.fromkeys(("root_ca", "ca_key", "tokens"), lambda: "unused") | {"api_endpoint": lambda: ("192.0.2.1", 6443)}
LAGGING = "pods nodes services endpoints endpointslices secrets configmaps persistentvolumes persistentvolumeclaims"
LAGGING += " volumeattachments resourcequotas poddisruptionbudgets namespaces"


async def story(plane):
    """Yields between its steps."""
    fields = {"apiVersion": "storage.k8s.io/v1", "provisioner": DRIVER}
    yield await plane.create(s.core("StorageClass", "now", fields))
    for name in ("n0", "n1"):
        yield await plane.create(s.node(name, annotations={MANAGED_ANNOTATION: "true"}))
    yield await plane.create(s.service("web", selector=s.WEB, type="LoadBalancer"))
    yield await plane.create(s.budget(minAvailable=1))
    yield (doomed := await plane.create(s.core("Namespace", "doomed")))
    yield await plane.create(s.config_map("inside", namespace="doomed"))
    yield await plane.delete(doomed)
    claims, pods = [], []
    for index in range(4):
        yield claims.append(await plane.create(s.claim(f"data-{index}", storageClassName="now")))
        spec = s.user("", "", f"data-{index}")["spec"]
        backend = s.pod(f"web-{index}", f"n{index % 2}", ip=f"10.1.0.{index + 1}", ready=True, labels=s.WEB, spec=spec)
        yield pods.append(await plane.create(backend))
    yield await plane.create(s.quota({"pods": "9", "requests.storage": "9Gi"}))
    for index, policy in enumerate(("Background", "Foreground", "Orphan")):
        yield (owner := await plane.create(s.core("Secret", policy.lower())))
        yield await plane.create(s.config_map(policy.lower(), owner, block=True))
        yield await plane.delete(owner, propagation=policy)
        yield await plane.delete(claims[index])
        if index:
            yield await plane.delete(pods[index], grace_seconds=0)
    yield await plane.patch(pods[3], {"status": s.readiness(False)}, subresource="status")
    yield (broken := await plane.create(s.node("broken", ready=False)))
    yield await plane.create(s.pod("evicted", "broken"))
    yield await plane.patch(broken, {"spec": {"taints": [{"key": OUT_OF_SERVICE, "effect": "NoExecute"}]}})
    yield await plane.delete(broken)


async def outcome(plane):
    async def each(resource, view):
        return sorted(map(repr, map(view, await plane.client.list(resource))))

    return [
        await each(NAMESPACES, name_of),
        await each(CONFIG_MAPS, lambda obj: (name_of(obj), dig(obj, "metadata", "ownerReferences"))),
        await each(PODS, name_of),
        await each(NODES, lambda obj: (sorted(obj["spec"]), len(obj["status"].get("volumesAttached", ())))),
        await each(SERVICES, lambda obj: (finalizers_of(obj), len(obj["status"]["loadBalancer"]))),
        await each(ENDPOINTS, lambda obj: [sorted(subset) for subset in obj.get("subsets", ())]),
        await each(
            ENDPOINT_SLICES,
            lambda obj: sorted((one["addresses"], one["conditions"]["ready"]) for one in obj["endpoints"]),
        ),
        await each(POD_DISRUPTION_BUDGETS, lambda obj: obj["status"] | {"conditions": None}),
        await each(RESOURCE_QUOTAS, lambda obj: sorted(obj["status"]["used"].items())),
        await each(PERSISTENT_VOLUME_CLAIMS, lambda obj: (name_of(obj), obj["status"]["capacity"])),
        await each(PERSISTENT_VOLUMES, lambda obj: (obj["spec"]["claimRef"]["name"], obj["status"]["phase"])),
        await each(VOLUME_ATTACHMENTS, lambda obj: (obj["spec"]["nodeName"], obj["status"])),
    ]


async def run(random=None):
    async def flaky(request, proceed):
        luck = random.random() if request.user_agent != "test" and request.verb != "watch" else 1
        reply = None if luck < 0.1 else await proceed(request)
        if luck < 0.2:
            raise errors.unavailable("refused, or its reply was lost")
        return reply

    async with running_plane() as plane:
        scope = await s.start(plane, *NAMES, **KEYS)
        if random:
            plane.registry.interceptors.append(flaky)
        async for _ in story(plane):
            if random:
                random.choice((plane.pause_watches, plane.resume_watches))(random.choice(LAGGING.split()))
                if random.random() < 0.05:
                    await scope.stop()
                    scope = await s.start(plane, *NAMES, **KEYS)
            await plane.settle()
        if random:
            plane.registry.interceptors.remove(flaky)
        for plural in LAGGING.split():
            plane.resume_watches(plural)
        await plane.advance(1100)  # the longest backoff
        return await outcome(plane)


@pytest.mark.parametrize("seed", range(6))
async def test_faults_do_not_change_the_outcome(seed):
    assert await run(Random(seed)) == await run()


async def test_a_new_leader_after_every_write_does_not_change_the_outcome():
    """Whatever takes several writes is finished by a controller that knows only what is stored."""
    async with running_plane() as plane:
        leader, has_written = await s.start(plane, *NAMES, **KEYS), False

        async def one_write_each(request, proceed):
            nonlocal has_written
            if not is_controller_write(request):
                return await proceed(request)
            if not has_written:
                await proceed(request)
                has_written = True
            await plane.scope.signal().wait()

        plane.registry.interceptors.append(one_write_each)
        async for _ in story(plane):
            await plane.settle()
            while has_written:
                await leader.stop()
                has_written = False
                leader = await s.start(plane, *NAMES, **KEYS)
        plane.registry.interceptors.remove(one_write_each)
        await plane.advance(1100)
        assert await outcome(plane) == await run()
