"""`python -m tools.bench.network`: how soon a Service's name gives a page, and what a change of endpoints costs.

It builds a busybox image from the machine's busybox-static. With --start it times the first page on another cluster
instead, which must have an image with busybox's httpd and wget.
"""

import argparse
import contextlib
import gc
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import kubette
from tests.support.containers import BUSYBOX, add_image
from tools import binaries
from tools.bench.driver import verify
from tools.bench.report import with_range

RUNS, CHANGES = 5, 50
FETCH = "until timeout 1 wget -qO- http://web/hostname; do sleep 0.05; done"
SERVE = "exec httpd -fh /etc"


def pod(name: str, image: str, script: str, **labels: str) -> dict[str, object]:
    container = {"name": "main", "image": image, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}


def service(name: str, **spec: object) -> dict[str, object]:
    spec = {"selector": {"app": name}, "ports": [{"port": 80}], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def first_page(start: Sequence[str], kubectl: Sequence[str], stop: Sequence[str], image: str) -> float:
    """Seconds from the command that starts a cluster until one pod has fetched another's page, as kubectl sees it."""
    items = [service("web"), pod("web", image, SERVE, app="web"), pod("client", image, FETCH)]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    succeeded = ["wait", "pod/client", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s"]
    started = time.perf_counter()
    try:
        subprocess.run(start, check=True, capture_output=True)
        subprocess.check_output([*kubectl, "create", "--validate=false", "-f-"], input=manifest, text=True)
        subprocess.check_output([*kubectl, *succeeded])
        seconds = time.perf_counter() - started
        verify(subprocess.check_output([*kubectl, "logs", "client"]).endswith(b"web\n"), "the client got the page")
    finally:
        subprocess.run(stop, capture_output=True)
    return seconds


def first_page_on_kubette() -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, flag = [sys.executable, "-m", "kubette"], f"--kubeconfig={folder}/kubeconfig"
        start = [*command, "up", "--detach", "--runtime=container", "--no-egress", flag]
        kubectl = [binaries.path("kubectl"), flag, f"--cache-dir={folder}/cache"]
        return first_page(start, kubectl, [*command, "down", flag], BUSYBOX)


def _answering(port: int) -> str:
    with socket.create_connection(("127.0.0.1", port)) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(b"GET /hostname HTTP/1.0\r\n\r\n")
        with connection.makefile() as response:
            return response.read().rpartition("\n\n")[2].strip()
    return ""


def endpoint_changes(services: int) -> tuple[list[float], float]:
    """Milliseconds until each change holds for a new connection, and the cluster's CPU milliseconds for one change.

    A change gives one pod the Service's label and takes it from the other, so it passes the EndpointSlice controller.
    Each of the other Services has an endpoint too.
    """
    with kubette.Cluster(runtime="container", no_egress=True) as cluster:
        cluster.apply([pod(name, BUSYBOX, SERVE) for name in "ab"] + [pod("other", BUSYBOX, SERVE, app="other")])
        cluster.apply([service(f"other-{number}", selector={"app": "other"}) for number in range(services - 1)])
        port = cluster.apply(service("web", type="NodePort"))["spec"]["ports"][0]["nodePort"]
        for name in ("a", "b", "other"):
            cluster.wait("pod", name, "Ready")

        def change(number: int) -> str:
            old, new = ("a", "b") if number % 2 else ("b", "a")
            cluster.patch("pod", old, {"metadata": {"labels": {"app": None}}})
            cluster.patch("pod", new, {"metadata": {"labels": {"app": "web"}}})
            return new

        delays = []
        for number in range(CHANGES):
            cluster.settle()
            started, new = time.perf_counter(), change(number)
            while _answering(port) != new:
                verify(time.perf_counter() < started + 30, "the change took effect")
            delays.append(1000 * (time.perf_counter() - started))
        gc.collect()  # the full collection that creating the Services has made due costs as much as 25 changes
        started = time.process_time()
        for number in range(CHANGES):
            change(number)
            cluster.settle()
        return delays, 1000 * (time.process_time() - started) / CHANGES


def figures(runs: int = RUNS) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["KUBETTE_IMAGES"] = str(Path(folder, "images"))
        add_image(BUSYBOX)
        first_page_on_kubette()  # which unpacks the image
        seconds = [first_page_on_kubette() for _ in range(runs)]
        yield "from `kubette up --runtime container` to a page fetched by a Service's name", with_range(seconds, "s")
        for services in (10, 1000):
            delays, cpu = endpoint_changes(services)
            result = f"in force after {with_range(delays, 'ms')}, for {cpu:.1f} ms of CPU"
            yield f"a change of endpoints among {services:,} Services", result
        subprocess.run([sys.executable, "-m", "kubette", "images", "remove", BUSYBOX], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.network", description=__doc__)
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--start", type=shlex.split, help="a command that returns once another cluster is ready")
    parser.add_argument("--kubectl", type=shlex.split, default="kubectl", help="kubectl for that cluster")
    parser.add_argument("--stop", type=shlex.split, default="true", help="a command that removes that cluster")
    parser.add_argument("--image", default=BUSYBOX, help="its busybox image")
    given = parser.parse_args()
    if given.start:
        seconds = [first_page(given.start, given.kubectl, given.stop, given.image) for _ in range(given.runs)]
        print(f"from the start to a page fetched by a Service's name: {with_range(seconds, 's')}")
    else:
        for what, result in figures(given.runs):
            print(f"{what}: {result}", flush=True)


if __name__ == "__main__":
    main()
