import base64

from kubette.api.resources import CONFIG_MAPS, SERVICE_ACCOUNTS
from kubette.controllers.cluster.accounts import ACCOUNT_NAME
from tests.controllers.stage import add, core, settled, start


async def test_a_namespace_gets_and_keeps_its_account_and_root_ca(plane):
    await start(plane, "serviceaccount", "root-ca-cert-publisher", root_ca=lambda: "PEM")
    await add(plane, core("Namespace", "fresh"))
    account = await plane.client.get(SERVICE_ACCOUNTS, "fresh", "default")
    bundle = await plane.client.get(CONFIG_MAPS, "fresh", "kube-root-ca.crt")
    await plane.delete(account)
    await plane.patch(bundle, {"data": {"ca.crt": "forged", "more": "keys"}})
    assert await settled(plane, account)
    assert (await plane.current(bundle))["data"] == {"ca.crt": "PEM"}


async def test_a_token_secret_works_for_as_long_as_its_account_exists(plane):
    await start(plane, "serviceaccount-token", root_ca=lambda: "PEM", tokens=lambda: plane.identity.tokens)
    plane.pause_watches("serviceaccounts")
    robot = await add(plane, core("ServiceAccount", "robot"))
    empty = core("Secret", "key", {"type": "kubernetes.io/service-account-token"}, annotations={ACCOUNT_NAME: "robot"})
    secret = await add(plane, empty)
    data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
    assert (data["ca.crt"], data["namespace"]) == ("PEM", "default")
    assert plane.registry.authenticate(data["token"]).name == "system:serviceaccount:default:robot"
    plane.resume_watches("serviceaccounts")
    await plane.delete(robot)
    assert await settled(plane, secret) is None
