"""`--image` runs this machine's own programs as a container."""

import sys

from tests.node.runtimes.container.support import box, mounts
from tests.node.support import core

APP = """
import os, socket, tempfile
print(open("/config/k").read(), socket.gethostbyname("db"), os.getuid(), os.getpid())
tempfile.TemporaryFile(dir="/tmp"), tempfile.TemporaryFile(dir=os.environ["HOME"])
try:
    open("changed", "w")
except OSError as error:
    print(error.strerror)
"""


async def test_the_working_copy_runs_in_the_pod_and_cannot_be_changed(node, plane, tmp_path, monkeypatch):
    (tmp_path / "myapp.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    await plane.create(core("ConfigMap", "c", data={"k": "word"}))
    address = (await plane.create(core("Service", "db", spec={"ports": [{"port": 1}]})))["spec"]["clusterIP"]
    await node.start(images={"myapp:*": [sys.executable, "-S", "-m", "myapp"]})
    for name, context in {"root": {"privileged": True}, "user": {"runAsUser": 1234}}.items():
        main = box(image="myapp:dev", volumeMounts=mounts(v="/config"), securityContext=context)
        lines = await node.lines(main, name=name, volumes=[{"name": "v", "configMap": {"name": "c"}}])
        assert lines == [f"word {address} {context.get('runAsUser', 0)} 1", "Read-only file system"]
    assert [each.name for each in tmp_path.iterdir()] == ["myapp.py"]
