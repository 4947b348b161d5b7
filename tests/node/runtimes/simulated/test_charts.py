"""The script keywords for charts whose images do not run."""

import pytest

from kubette.api.errors import ApiError, InputError
from kubette.api.resources import SECRETS
from tests.node.support import core, pod, state, status
from tests.support.served import served

SECRET = core("Secret", "cert", stringData={"ca": "x"})


async def test_a_job_creates_its_objects_when_it_succeeds(rig):
    rig.script(seconds=30, exit_code=[1, 0], creates=[SECRET])
    job = await rig.run(pod(restartPolicy="OnFailure"))
    await rig.advance(59)
    assert await rig.plane.client.find(SECRETS, "default", "cert") is None
    assert state(await rig.after(1, job)) == "Completed"
    assert (await rig.plane.client.get(SECRETS, "default", "cert"))["data"] == {"ca": "eA=="}
    assert state(await rig.after(60, await rig.run(pod("again", restartPolicy="OnFailure")))) == "Completed"


async def test_a_server_creates_them_when_it_starts(rig):
    rig.script(creates=SECRET)
    assert state(await rig.run(pod())) == "running"
    assert await rig.plane.client.find(SECRETS, "default", "cert")


async def test_an_object_that_is_refused_fails_the_container(rig):
    rig.script(creates=core("Secret", "Bad Name"))
    ended = status(await rig.after(1, await rig.run(pod(restartPolicy="Never"))))["state"]["terminated"]
    assert ended["exitCode"] == 1 and "cannot create the Secret Bad Name" in ended["message"]
    with pytest.raises(InputError, match=r"needs apiVersion, kind and metadata\.name"):
        rig.script(creates={"kind": "Secret"})


@pytest.mark.parametrize(
    "obj", ["kind: ServiceAccount, metadata: {name: a}", "kind: Secret, metadata: {name: a, namespace: kube-system}"]
)
async def test_an_annotation_gains_no_rights(rig, obj):
    held = await rig.run(pod(annotations={"kubette.dev/script": f"creates: {{apiVersion: v1, {obj}}}"}))
    assert "only ConfigMaps and Secrets" in status(held)["state"]["waiting"]["message"]


def test_a_webhook_in_front_of_scripted_pods_admits():
    rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}
    hook = {"name": "a.example.com", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook["clientConfig"] = {"service": {"namespace": "default", "name": "hook"}}
    configuration = core("ValidatingWebhookConfiguration", "hook", webhooks=[hook])
    with served() as cluster:
        cluster.apply(core("Service", "hook", spec={"selector": {"app": "hook"}, "ports": [{"port": 443}]}))
        cluster.apply(configuration | {"apiVersion": "admissionregistration.k8s.io/v1"})
        cluster.apply(pod(labels={"app": "hook"}, nodeName=None))
        cluster.settle()
        with pytest.raises(ApiError, match=r"no endpoints available.*--runtime container.*webhook: admit.*creates:"):
            cluster.apply(SECRET)
        cluster.script(image="app", webhook="admit")
        cluster.apply(SECRET)
        cluster.script(image="app", ready=False)
        cluster.settle()
        with pytest.raises(ApiError, match="no pod behind it is ready"):
            cluster.apply(core("Secret", "other"))
