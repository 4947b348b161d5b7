from kubette.api.objects import is_terminating
from tests.controllers.stage import add, node, pod, settled, start


async def test_tolerations_decide_who_stays(plane):
    await start(plane, "taint-eviction")
    machine = await add(plane, node("n1"))
    toleration = {"key": "dedicated", "operator": "Exists", "effect": "NoExecute"}
    choices = {"none": [], "brief": [toleration | {"tolerationSeconds": 5}], "lasting": [toleration]}
    pods = [await add(plane, pod(name, "n1", spec={"tolerations": given})) for name, given in choices.items()]
    await plane.patch(machine, {"spec": {"taints": [{"key": "dedicated", "effect": "NoExecute"}]}})
    assert [is_terminating(await settled(plane, each)) for each in pods] == [True, False, False]
    await plane.advance(5)
    assert [is_terminating(await settled(plane, each)) for each in pods] == [True, True, False]
