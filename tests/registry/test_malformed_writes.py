"""Patches, applies and selectors of the wrong shape get upstream's code and words."""

from kubette.api.requests import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH
from kubette.api.resources import CONFIG_MAPS, PODS, SECRETS
from tests.support.both_servers import DRY_RUN

STRATEGIC = [
    {"spec": []},
    {"spec": {"priority": "3"}},
    {"spec": {"priority": 1.5}},
    {"spec": {"hostNetwork": "true"}},
    {"metadata": {"labels": {"a": 1}}},
    {"metadata": {"labels": {"a": True}}},
    {"metadata": {"labels": ["a"]}},
    {"metadata": None},
    {"spec": {"containers": {"name": "a"}}},
    {"spec": {"containers": [{"name": "a", "env": ["A=1"]}]}},
    {"spec": {"containers": [{"$patch": "merge"}]}},
    {"spec": {"$setElementOrder/containers": "a"}},
    {"spec": {"$setElementOrder/containers": [{"name": "a"}], "containers": None}},
    {"spec": {"activeDeadlineSeconds": 5.0}},
    {"kind": "Other"},
    [{"op": "add"}],
]


async def test_patches(both):
    containers = [{"name": "a", "image": "a", "env": [{"name": "A", "value": "1"}]}]
    await both("create", PODS, body={"metadata": {"name": "a"}, "spec": {"containers": containers}})
    patches = [(body, STRATEGIC_PATCH) for body in STRATEGIC]
    patches += [([1], MERGE_PATCH), ([{"op": "add", "path": "", "value": {}}], JSON_PATCH)]
    requests = {str(patch): both.request("patch", PODS, "a", "", *patch, **DRY_RUN) for patch in patches}
    assert not await both.differences(requests, messages=True)


async def test_an_apply_that_creates_needs_a_numeric_resource_version_if_any(both):
    for version, code in (("x", 500), ("9" * 25, 500), ("12", 201)):
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "resourceVersion": version}}
        assert (await both("patch", CONFIG_MAPS, "a", "", body, APPLY_PATCH, fieldManager="a")).code == code


async def test_a_collection_is_not_deleted_by_a_malformed_selector(both):
    for selector in ("metadata.name=a\\b", "metadata.name=a\\", "metadata.name!=a=b"):
        assert (await both("deletecollection", CONFIG_MAPS, fieldSelector=selector)).code == 400


async def test_a_pull_secret_that_is_no_json_object(both):
    for text in ("", "auths", "{auths: {}}", "[]"):
        secret = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": text}}
        assert (await both("create", SECRETS, body={"metadata": {"name": "a"}, **secret})).code == 422
