"""An audit policy and the requests that exercise it, the same for kube-apiserver and for kubette."""

import http.client
import json
import ssl
from contextlib import closing
from urllib.parse import urlsplit

from kubette.client.kubeconfig import load_connection
from tests.support.objects import config_map, namespace, pod

POLICY = """
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
- {level: None, users: [system:apiserver]}
- {level: None, nonResourceURLs: ["/readyz*"]}
- {level: None, resources: [{resources: [configmaps], resourceNames: [unseen]}]}
- {level: Request, omitStages: [RequestReceived], verbs: [patch], namespaces: [audited]}
- {level: RequestResponse, omitStages: [RequestReceived], resources: [{resources: [configmaps]}]}
- {level: Metadata, omitStages: [RequestReceived], resources: [{resources: ["pods/*"]}, {group: apps}]}
- {level: None, resources: [{resources: ["*/status"]}], userGroups: ["system:masters"]}
- {level: Metadata}
"""
_NAMESPACE = "/api/v1/namespaces/audited"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_RULES = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]


class Caller:
    def __init__(self, kubeconfig):
        self._connection = load_connection(kubeconfig)
        self._tls = ssl.create_default_context(cadata=self._connection.ca)
        self.token, self.address = self._connection.token, urlsplit(self._connection.server).netloc

    def __call__(self, audit_id, method, path, body=None, headers=None):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        sent = {"Authorization": f"Bearer {self.token}", "Content-Type": media, "User-Agent": "scenario"}
        sent |= {"Audit-ID": audit_id, **(headers or {})}
        with closing(http.client.HTTPSConnection(self.address, context=self._tls, timeout=60)) as connection:
            connection.request(method, path, body and json.dumps(body), sent)
            response = connection.getresponse()
            return response.status, response.read(), response.headers


def _until(condition):
    """Upstream's admission and RBAC learn of new objects through informers."""
    assert any(condition() for _ in range(20_000))


def prepare(call):
    labels = {"pod-security.kubernetes.io/enforce": "baseline", "pod-security.kubernetes.io/audit": "restricted"}
    policy = {
        "matchConstraints": {"resourceRules": _RULES, "objectSelector": {"matchLabels": {"judged": "yes"}}},
        "validations": [{"expression": "true"}, {"expression": "false", "message": "no"}, {"expression": "1 > 2"}],
        "auditAnnotations": [{"key": "name", "valueExpression": "string(object.metadata.name)"}],
    }
    hook = {
        "name": "absent.example.com",
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": _RULES,
        "objectSelector": {"matchLabels": {"judged": "yes"}},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    def hooks(kind):
        """A failure that is ignored cannot be seen, so a second hook shows when the first is known."""
        telltale = {"name": "telltale.example.com", "objectSelector": {"matchLabels": {"telltale": kind}}}
        return {"webhooks": [hook, hook | telltale | {"failurePolicy": "Fail"}]}

    def dry_run(config):
        return call("setup", "POST", f"{_NAMESPACE}/configmaps?dryRun=All", config)

    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": "reader"}],
    }
    for path, name, obj in (
        ("/api/v1/namespaces", "audited", {"metadata": {"name": "audited", "labels": labels}}),
        (f"{_NAMESPACE}/serviceaccounts", "default", {}),
        ("/api/v1/namespaces/default/serviceaccounts", "default", {}),
        ("/apis/rbac.authorization.k8s.io/v1/namespaces/audited/rolebindings", "reader", binding),
        (f"{_ADMISSION}/mutatingwebhookconfigurations", "absent", hooks("mutating")),
        (f"{_ADMISSION}/validatingwebhookconfigurations", "absent", hooks("validating")),
        (f"{_ADMISSION}/validatingadmissionpolicies", "judge", {"spec": policy}),
        (
            f"{_ADMISSION}/validatingadmissionpolicybindings",
            "judge",
            {"spec": {"policyName": "judge", "validationActions": ["Audit", "Warn"]}},
        ),
    ):
        status, text, _ = call("setup", "POST", path, {"metadata": {"name": name}, **obj})
        assert status in (201, 409), text
    _until(lambda: "Warning" in dry_run(_judged())[2])
    _until(lambda: dry_run({"metadata": {"name": "a", "labels": {"telltale": "mutating"}}})[0] == 500)
    _until(lambda: dry_run({"metadata": {"name": "a", "labels": {"telltale": "validating"}}})[0] == 500)
    _until(lambda: call("setup", "GET", f"{_NAMESPACE}/pods", None, {"Impersonate-User": "reader"})[0] == 200)


def _judged():
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "judged", "labels": {"judged": "yes"}}}


def play(call):
    """Returns the audit IDs, one for each request."""
    maps, pods = f"{_NAMESPACE}/configmaps", f"{_NAMESPACE}/pods"
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod()["spec"]}
    deployment = {"metadata": {"name": "a"}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}
    requests = {
        "create": ("POST", maps, config_map(key="value")),
        "exists": ("POST", maps, config_map(key="value")),
        "invalid": ("POST", maps, config_map("NOT VALID")),
        "get": ("GET", f"{maps}/a"),
        "list": ("GET", f"{maps}?limit=5"),
        "missing": ("GET", f"{maps}/missing"),
        "unseen": ("GET", f"{maps}/unseen"),
        "update": ("PUT", f"{maps}/a", config_map(key="other")),
        "patch": ("PATCH", f"{maps}/a", {"data": {"more": "1"}}),
        "watch": ("GET", f"{maps}?watch=1&timeoutSeconds=1"),
        "delete": ("DELETE", f"{maps}/a", {"kind": "DeleteOptions", "apiVersion": "v1", "gracePeriodSeconds": 0}),
        "judged": ("POST", maps, _judged()),
        "collection": ("DELETE", f"{_NAMESPACE}/secrets"),
        "pod": ("POST", pods, pod()),
        "refused pod": ("POST", pods, pod("b", hostNetwork=True)),
        "free pod": ("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod()),
        "pod status": ("GET", f"{pods}/a/status"),
        "deployment": ("POST", "/apis/apps/v1/namespaces/audited/deployments", deployment),
        "namespace": ("GET", _NAMESPACE),
        "new namespace": ("POST", "/api/v1/namespaces", namespace("other")),
        "namespace status": ("GET", f"{_NAMESPACE}/status"),
        "version": ("GET", "/version"),
        "ready": ("GET", "/readyz"),
        "forwarded": ("GET", "/api", None, {"X-Forwarded-For": "192.0.2.1, 192.0.2.2", "X-Real-Ip": "192.0.2.3"}),
        "bad token": ("GET", pods, None, {"Authorization": "Bearer wrong"}),
        "allowed": ("GET", f"{pods}/a", None, {"Impersonate-User": "reader"}),
        "forbidden": ("GET", f"{_NAMESPACE}/secrets/a", None, {"Impersonate-User": "nobody"}),
    }
    for audit_id, request in requests.items():
        call(audit_id, *request)
    return list(requests)
