"""A real kube-apiserver encodes an object both ways, and each way must give us the other."""

import http.client
import json
import ssl
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.objects import has_condition
from kubette.api.schema import named_schema
from kubette.api.schema_data import schemas_by_kind
from kubette.registry import decoding
from kubette.server.wire import protobuf, protobuf_replies
from kubette.server.wire.negotiation import PROTOBUF
from kubette.server.wire.protobuf_replies import field
from tests.support.polling import eventually
from tests.support.programs import kubectl_for
from tests.support.wire import CONFIG_MAPS, TABLE, config_map
from tools.fuzz.session import load_seeds, resource_of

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
            assert protobuf_replies.encode(upstream_api.get_json(path)) == upstream_api.get(path, PROTOBUF)[1]
    finally:
        kubectl("delete", "--wait=false", "-f", "-", stdin=OBJECTS)


@pytest.mark.parametrize("path", ["/api", "/apis/apps", "/apis/apps/v1", "/api/v1", "/api/v1/namespaces/absent"])
def test_discovery_and_errors_are_encoded_as_upstream_encodes_them(upstream_api, path):
    assert protobuf_replies.encode(json.loads(upstream_api.get(path)[1])) == upstream_api.get(path, PROTOBUF)[1]


def test_every_kind_is_encoded_as_upstream_encodes_it(upstream_api):
    """A dry run has a new UID each time, so the bytes are compared with those of their own decoding."""
    tls, compared = ssl.create_default_context(cafile=upstream_api.certificate), set()
    headers = {"Authorization": f"Bearer {upstream_api.token}", "Accept": PROTOBUF}
    with closing(http.client.HTTPSConnection("127.0.0.1", upstream_api.port, context=tls)) as connection:
        for seed in load_seeds():
            resource = resource_of(seed)
            root = f"/apis/{resource.api_version}" if resource.group else "/api/v1"
            scope = "/namespaces/default" if resource.namespaced else ""
            body = json.dumps(seed, separators=(",", ":"))  # upstream keeps the spaces of embedded JSON
            connection.request("POST", f"{root}{scope}/{resource.plural}?dryRun=All", body, headers)
            data = connection.getresponse().read()
            if data.startswith(protobuf.MAGIC + field(1, field(1, seed["apiVersion"]), field(2, seed["kind"]))):
                assert protobuf_replies.encode(protobuf.decode(data)) == data, seed["metadata"]
                compared.add(seed["kind"])
    assert len(compared) > 45


async def test_a_watch_sends_each_event_after_its_length(wire):
    created = await wire.plane.create(config_map("a", key="value"))
    async with wire.open("GET", f"{CONFIG_MAPS}?watch=1", headers={"Accept": f"{PROTOBUF},*/*"}) as response:
        assert response.headers["Content-Type"] == f"{PROTOBUF};stream=watch"
        message = await response.content.readexactly(int.from_bytes(await response.content.readexactly(4)))
    assert message == field(1, "ADDED") + field(2, field(1, protobuf_replies.encode(created)))


async def test_only_the_metadata_of_a_custom_resource_has_a_protobuf_form(wire):
    await wire.kubectl("create", "-f", "-", stdin=OBJECTS.rpartition("---")[2].replace("served: false", "served: true"))
    path = "/apis/protobuf.test/v1/samples"
    await wire("POST", path, json={"apiVersion": "protobuf.test/v1", "kind": "Sample", "metadata": {"name": "first"}})
    assert (await wire.get(path, PROTOBUF)).status == 406
    assert (await wire.get(path, f"{PROTOBUF},application/json")).json["kind"] == "SampleList"
    partial = (await wire.get(path, f"{PROTOBUF};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).data
    assert partial.startswith(protobuf.MAGIC) and field(1, "first") in partial
    assert (await wire.get(CONFIG_MAPS, TABLE.replace("application/json", PROTOBUF))).status == 406


def enveloped(api_version, kind, body):
    return protobuf.MAGIC + field(1, field(1, api_version), field(2, kind)) + field(2, body)


messages = st.recursive(
    st.binary(max_size=12),
    lambda inner: st.lists(st.builds(field, st.integers(1, 12), inner), max_size=4).map(b"".join),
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
        schema = field(28, schema)  # not
    with pytest.raises(ValueError, match="max depth"):
        body = field(2, field(7, field(4, field(1, schema))))
        protobuf.decode(enveloped("apiextensions.k8s.io/v1", "CustomResourceDefinition", body))


async def test_kubectl_creates_through_protobuf(wire):
    await wire.kubectl("create", "deployment", "web", "--image=app", "--replicas=0", "--port=80")
    spec = (await wire.get("/apis/apps/v1/namespaces/default/deployments/web")).json["spec"]
    assert spec["replicas"] == 0
    assert spec["template"]["spec"]["containers"][0]["ports"] == [{"containerPort": 80, "protocol": "TCP"}]
