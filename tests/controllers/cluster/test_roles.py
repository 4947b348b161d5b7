from kubette.api.resources import CLUSTER_ROLES
from tests.controllers.stage import add, core, settled, start


async def test_rules_flow_up_through_aggregated_roles(plane):
    await start(plane, "clusterrole-aggregation")
    rule = {"verbs": ["get"], "apiGroups": ["example.com"], "resources": ["widgets"]}
    fields = {"apiVersion": CLUSTER_ROLES.api_version, "rules": [rule]}
    role = await add(
        plane, core("ClusterRole", "widgets", fields, labels={"rbac.authorization.k8s.io/aggregate-to-view": "true"})
    )
    admin = await plane.client.get(CLUSTER_ROLES, "", "admin")
    assert rule in admin["rules"]
    await plane.delete(role)
    assert (await settled(plane, admin))["rules"] == [each for each in admin["rules"] if each != rule]
