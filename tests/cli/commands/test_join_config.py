"""A node joins as a kubelet does, with kubectl in the kubelet's place."""

import base64
import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kubette import Cluster
from tests.support.certificates import signing_request
from tests.support.command import run_kubette
from tests.support.programs import kubectl_for

SIGNER = "kubernetes.io/kube-apiserver-client-kubelet"


def test_a_token_gets_a_node_its_certificate_and_then_expires(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    with Cluster(nodes=0, disable="node") as cluster:
        printed = run_kubette("join-config", "--ttl", "1h", env=cluster.env)
        assert printed.returncode == 0, printed.stderr
        (config := tmp_path / "bootstrap.yaml").write_text(printed.stdout)
        bootstrap = kubectl_for(config)
        assert "Forbidden" in bootstrap.run("get", "secrets").stderr
        request = signing_request(SIGNER, "CN=system:node:one,O=system:nodes", key=key)
        bootstrap("create", "--validate=false", "-f", "-", stdin=json.dumps(request))
        signed = cluster.wait("csr", "asked", lambda csr: "certificate" in csr["status"])

        cluster.advance(3601)
        assert "logged in" in bootstrap.run("get", "csr").stderr
        assert cluster.list("secrets", namespace="kube-system") == []

        (tmp_path / "node.crt").write_bytes(base64.b64decode(signed["status"]["certificate"]))
        layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (tmp_path / "node.key").write_bytes(key.private_bytes(*layout))
        as_node = "--client-certificate", tmp_path / "node.crt", "--client-key", tmp_path / "node.key"
        for name in ("one", "two"):
            spec = {"nodeName": name, "imagePullSecrets": [{"name": name}], "containers": [{"name": "a", "image": "a"}]}
            cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
            cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        bootstrap(*as_node, "get", "secret", "one")
        assert "no relationship found" in bootstrap.run(*as_node, "get", "secret", "two").stderr
        cluster.delete("pod", "one", grace_seconds=0)
        assert "no relationship found" in bootstrap.run(*as_node, "get", "secret", "one").stderr

        renewal = signing_request(SIGNER, "CN=system:node:one,O=system:nodes", name="renewal")
        bootstrap(*as_node, "create", "--validate=false", "-f", "-", stdin=json.dumps(renewal))
        cluster.wait("csr", "renewal", "Approved")


def test_no_token_is_made_in_a_cluster_that_is_not_kubette(upstream_api):
    refused = run_kubette("join-config", env={"KUBECONFIG": str(upstream_api.kubeconfig)})
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "is not a kubette cluster" in refused.stderr


@pytest.mark.parametrize("flag", [("--ttl", "1 day"), ("--server", "http://[")])
def test_a_bad_flag_is_named(flag, tmp_path):
    refused = run_kubette("join-config", "--kubeconfig", tmp_path / "absent", *flag)
    assert refused.returncode == 2
    assert refused.stderr.startswith(f"kubette: cannot read {flag[0]}")
