from kubette.api.requests import APPLY_PATCH
from kubette.api.resources import PODS, SECRETS


async def test_a_value_of_the_wrong_type_is_refused_in_upstreams_words(both):
    for fields in (
        {"env": [{"name": "a", "value": 1}]},
        {"env": {"a": [1, None]}},
        {"args": "a"},
        {"stdin": "a"},
        {"resources": []},
        {"ports": [{"containerPort": "a"}]},
    ):
        containers = [{"name": "a", "image": "a", **fields}]
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": containers}}
        assert (await both("create", PODS, body=body)).code == 400
        assert (await both("patch", PODS, "a", "", body, APPLY_PATCH, fieldManager="a")).code == 500
    for value in ("abc!d", "abcde", 1):
        assert (await both("create", SECRETS, body={"metadata": {"name": "a"}, "data": {"a": value}})).code == 400
