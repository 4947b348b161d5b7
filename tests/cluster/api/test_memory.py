import gc

from kubette import Cluster
from tests.support.definitions import definition, object_of, version, widget
from tests.support.webhooks import registration

MARK = "only in the closed cluster"


def test_a_closed_cluster_leaves_no_crd_policy_or_pod_template_in_memory():
    spec = object_of(size={"type": "integer"}) | {"description": MARK}
    rule = {"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["widgets"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "true", "message": MARK}]}
    template = {"metadata": {"labels": {"a": "b"}, "annotations": {"a": MARK}}}
    template["spec"] = {"containers": [{"name": "a", "image": "a:1"}]}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}}
    with Cluster() as cluster:
        cluster.apply(
            definition(version(schema=object_of(spec=spec | {"x-kubernetes-validations": [{"rule": "true"}]})))
        )
        cluster.create(registration("ValidatingAdmissionPolicy", spec=policy))
        binding = {"policyName": "test", "validationActions": ["Deny"]}
        cluster.create(registration("ValidatingAdmissionPolicyBinding", spec=binding))
        cluster.create(widget(spec={"size": 1}))
        cluster.create(deployment | {"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}})
        cluster.settle()
    del cluster, spec, policy, template
    gc.collect()
    # A dict of strings alone is not tracked, so it is found through what holds it.
    dicts = (each for each in gc.get_referents(*gc.get_objects()) if type(each) is dict and each is not globals())
    assert not [each for each in dicts if any(type(value) is str and value == MARK for value in each.values())]
