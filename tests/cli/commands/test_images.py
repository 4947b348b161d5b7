import subprocess

from tests.node.images.support import PACK, app
from tests.support.command import KUBETTE, run_kubette


def test_an_image_is_loaded_from_a_pipe_listed_and_removed(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBETTE_IMAGES", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    built = app()
    archive = PACK["gzip"](built.docker_archive("app:dev"))
    loaded = subprocess.run([*KUBETTE, "images", "load", "-"], input=archive, capture_output=True)
    assert (loaded.stdout, loaded.stderr) == (b"docker.io/library/app:dev\n", b"")
    listed = run_kubette("images", "list").stdout.split()
    assert listed == ["IMAGE", "ID", "SIZE", "docker.io/library/app:dev", built.id[7:19], "20.5", "kB"]
    assert run_kubette("images", "prune", "--all").stdout == "docker.io/library/app:dev\n"
    assert list((tmp_path / "kubette/images/blobs/sha256").iterdir()) == []
    missing = run_kubette("images", "remove", "app:dev")
    assert (missing.returncode, missing.stderr) == (2, "kubette: no such image: app:dev\n")
