"""Dumps in folders and archives."""

import kubette
from tests.support.dumps import (
    as_list,
    budget,
    node,
    outcomes,
    pod,
    running,
)

TWO = [node("n1"), node("n2")]


SMALL = [*TWO, *running("web", ["n1", "n1"]), budget("web", minAvailable=2), pod("bare", "n1")]


def test_a_folder_and_repeated_files_join(tmp_path, saved):
    (tmp_path / "info/default/web").mkdir(parents=True)
    (tmp_path / "info/default/web/logs.txt").write_text("no object")
    (tmp_path / "info/nodes.json").write_text(as_list(TWO))
    report = kubette.what_if([tmp_path / "info", saved(SMALL[2:]), saved(SMALL[2:])], drain="n1")
    assert outcomes(report) == {"blocked": 2, "evicted": 1}
