"""A manifest that kubectl would refuse is bad input."""

import pytest

import kubette
from tests.support.dumps import TWO, budget, judged, node, obj, pod, workload

WEB = workload("web")


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [
        (WEB | {"kind": "Deploymnet"}, "did you mean Deployment"),
        (WEB | {"kind": "deployment"}, "no matches for kind"),
        *(
            (WEB | {"apiVersion": each}, "served as apps/v1")
            for each in ("v1", "app/v1", "apps/v1beta2", "extensions/v1beta1", "apps.k8s.io/v1")
        ),
        (budget("web", minAvailable=1) | {"apiVersion": "policy/v1beta1"}, "served as policy/v1"),
        (obj("policy/v1beta1", "PodSecurityPolicy", "old"), "no matches for kind"),
        (obj("networking.k8s.oi/v1", "Ingress", "web"), "served as networking.k8s.io/v1"),
        (workload("web", nodeselector={"a": "b"}), 'unknown field "spec.template.spec.nodeselector"'),
        (obj("v1", "ConfigMap", "settings", date={}), 'unknown field "date"'),
        (obj("v1", "Secret", "Key"), "metadata.name: Invalid value"),
        (obj("v1", "Service", "web", spec={"ports": [{"port": 0}]}), "port"),
    ],
)
def test_it_is_refused_with_its_line(plan, saved, manifest, problem):
    with pytest.raises(kubette.InputError, match=f"json:4: .*{problem}"):
        plan(TWO, apply=saved(manifest))


def test_other_questions_are_as_strict(plan, saved):
    for question, manifest in (
        ("fit", pod("p", resource={})),
        ("delete", WEB | {"kind": "Deploy"}),
        ("add_nodes", node("n", taint=[])),
    ):
        with pytest.raises(kubette.InputError, match=r"unknown field|no matches"):
            plan(TWO, **{question: saved(manifest)})


def test_a_custom_kind_may_have_the_name_of_a_built_in_one(plan, saved):
    assert judged(plan(TWO, apply=saved(obj("crd.projectcalico.org/v1", "NetworkPolicy", "deny"))), "safe")


def test_a_custom_object_is_held_to_a_crd_that_is_known(plan, saved):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {"type": "object", "properties": {"size": {"type": "integer"}, "extra": free}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": fields}}}
    spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Database", "plural": "databases"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    crd = obj("apiextensions.k8s.io/v1", "CustomResourceDefinition", "databases.example.com", spec=spec)
    good = obj("example.com/v1", "Database", "d", spec={"size": 1, "extra": {"any": {"thing": 1}}})
    assert judged(plan(TWO, crd, apply=saved(good)), "safe") and judged(plan(TWO, apply=saved(crd, good)), "safe")
    for wrong in ({"spec": {"sise": 1}}, {"kind": "Databse"}, {"apiVersion": "example.com/v2"}):
        for cluster, manifests in (([crd], []), ([], [crd])):
            with pytest.raises(kubette.InputError, match=r"unknown field|no matches"):
                plan(TWO, cluster, apply=saved(manifests, good | wrong))
