import resource
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import yaml

from tests.support.command import kubette_up


def test_a_low_soft_limit_on_open_files_does_not_limit_connections():
    def lower_the_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))

    with kubette_up("--nodes", 0, preexec_fn=lower_the_limit) as cluster, ExitStack() as connections:
        url = urlsplit(yaml.safe_load(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]["server"])
        for _ in range(200):
            connections.enter_context(socket.create_connection((url.hostname, url.port)))
        assert cluster.kubectl("get", "--raw", "/livez", "--request-timeout=20s") == "ok"
