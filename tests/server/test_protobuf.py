"""A real kube-apiserver encodes an object both ways, and our reading of its protobuf must equal its JSON."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.objects import has_condition
from kubette.api.schema import named_schema
from kubette.registry import decoding
from kubette.server.discovery.openapi_v2 import _field
from kubette.server.kinds import schemas_by_kind
from kubette.server.wire import protobuf
from kubette.server.wire.negotiation import PROTOBUF
from tests.support.polling import eventually
from tests.support.programs import kubectl_for

OBJECTS = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: protobuf, namespace: default, annotations: {empty: "", text: "é"}}
spec:
  replicas: 0
  selector: {matchLabels: {app: a}}
  strategy: {rollingUpdate: {maxSurge: 50%, maxUnavailable: 0}}
  template:
    metadata: {labels: {app: a}}
    spec:
      priority: -5
      securityContext: {supplementalGroups: [0, 70000], runAsNonRoot: false}
      volumes: [{name: a, emptyDir: {}}, {name: b, configMap: {name: b}}]
      containers:
      - {name: a, image: a, args: ["", x], resources: {limits: {cpu: 100m}}, livenessProbe: {httpGet: {port: http}}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: protobuf, namespace: default}
spec: {renewTime: "2026-01-01T00:00:00.999999Z", holderIdentity: ""}
---
apiVersion: v1
kind: Secret
metadata: {name: protobuf, namespace: default}
data: {bytes: /wD+, empty: ""}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: samples.protobuf.test}
spec:
  group: protobuf.test
  scope: Cluster
  names: {plural: samples, kind: Sample}
  versions:
  - name: v1
    served: false
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          list: {type: array, items: {type: number, maximum: 1.5, minimum: 0}, default: [1]}
          map: {type: object, additionalProperties: {type: string, enum: [a, b]}}
          any: {type: object, additionalProperties: true}
"""
DEFINITION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/samples.protobuf.test"
PATHS = [
    "/apis/apps/v1/namespaces/default/deployments/protobuf",
    "/apis/apps/v1/namespaces/default/deployments/protobuf/scale",
    "/apis/coordination.k8s.io/v1/namespaces/default/leases/protobuf",
    "/api/v1/namespaces/default/secrets/protobuf",
    DEFINITION,
    "/api/v1/namespaces/default/services/kubernetes",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin",
]


def canonical(obj):
    schema = named_schema(schemas_by_kind()[(*obj["apiVersion"].rpartition("/")[::2], obj["kind"])])
    decoded, unknown = decoding.decode(schema, obj)
    assert not unknown
    return decoded


async def test_protobuf_reads_as_the_same_object(upstream_api):
    kubectl = kubectl_for(upstream_api.kubeconfig)

    async def established():  # `kubectl wait` fails on a CRD that has no conditions yet
        return has_condition(upstream_api.get_json(DEFINITION), "Established")

    kubectl("create", "-f", "-", stdin=OBJECTS)
    try:
        await eventually(established)
        for path in PATHS:
            assert canonical(protobuf.decode(upstream_api.get(path, PROTOBUF)[1])) == canonical(
                upstream_api.get_json(path)
            )
    finally:
        kubectl("delete", "--wait=false", "-f", "-", stdin=OBJECTS)


def enveloped(api_version, kind, body):
    return protobuf.MAGIC + _field(1, _field(1, api_version), _field(2, kind)) + _field(2, body)


messages = st.recursive(
    st.binary(max_size=12),
    lambda inner: st.lists(st.builds(_field, st.integers(1, 12), inner), max_size=4).map(b"".join),
)


@given(messages)
def test_any_bytes_give_json_or_a_value_error(body):
    try:
        obj = protobuf.decode(enveloped("v1", "Pod", body))
    except ValueError as error:
        assert str(error)
    else:
        assert json.loads(json.dumps(obj, allow_nan=False)) == obj


def test_endless_nesting_is_refused():
    schema = b""
    for _ in range(2000):
        schema = _field(28, schema)  # not
    with pytest.raises(ValueError, match="max depth"):
        body = _field(2, _field(7, _field(4, _field(1, schema))))
        protobuf.decode(enveloped("apiextensions.k8s.io/v1", "CustomResourceDefinition", body))


async def test_kubectl_creates_through_protobuf(wire):
    await wire.kubectl("create", "deployment", "web", "--image=app", "--replicas=0", "--port=80")
    spec = (await wire.get("/apis/apps/v1/namespaces/default/deployments/web")).json["spec"]
    assert spec["replicas"] == 0
    assert spec["template"]["spec"]["containers"][0]["ports"] == [{"containerPort": 80, "protocol": "TCP"}]
