import json

from kubette.kinds.core.avoid_pods import ANNOTATION


async def test_the_annotation_is_validated_as_upstream_does(both):
    def avoiding(*entries):
        return json.dumps({"preferAvoidPods": entries})

    def signed(controller):
        return {"podSignature": {"podController": {"kind": "ReplicaSet", "controller": controller}}}

    texts = ["x", "[]", "null", '{"preferAvoidPods": 5}', '{"PreferAvoidPods": [{}]}', "{'a': 1}", '{"a": [1 2]}']
    texts += ['{"a": 1 "b": 2}', '{"a"', "{}}", avoiding(signed(True)), avoiding(signed(False), {})]
    node = {"apiVersion": "v1", "kind": "Node"}
    requests = {
        text: both.dry_create({**node, "metadata": {"name": both.namespace, "annotations": {ANNOTATION: text}}})
        for text in texts
    }
    assert not await both.differences(requests, messages=True)
