"""A release's life with real helm."""

import yaml

from tests.support.objects import deployment, job
from tests.support.served import served


def write_chart(folder):
    hook = job("migrate-{{ .Release.Revision }}")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    service = {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    objects = [
        hook,
        deployment(image="web:{{ .Values.tag }}", volumes=volumes),
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service},
    ]
    (folder / "templates").mkdir()
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (folder / "templates" / "all.yaml").write_text(yaml.safe_dump_all(objects))


def test_install_upgrade_rollback_and_uninstall(tmp_path):
    write_chart(tmp_path)
    with served() as cluster:

        def helm(*arguments):
            cluster.helm(*arguments, "--wait", "--timeout=80s")
            cluster.settle()
            return [pod["spec"]["containers"][0]["image"] for pod in cluster.list("pods", labels="app=web")]

        assert helm("install", "shop", tmp_path, "--set=tag=1") == ["web:1"] * 2
        assert helm("upgrade", "shop", tmp_path, "--set=tag=2") == ["web:2"] * 2
        assert [each["status"]["succeeded"] for each in cluster.list("jobs")] == [1, 1]
        assert helm("rollback", "shop", "1") == ["web:1"] * 2
        assert "Rollback to 1" in cluster.helm("history", "shop")
        assert helm("uninstall", "shop") == []
        assert cluster.list("pv") == cluster.list("secrets") == []
