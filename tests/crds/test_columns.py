import pytest

from kubette.crds import jsonpath
from kubette.crds.columns import Columns

SAMPLE = {"a": [{"k": "x", "n": 1}, {"k": "y)", "n": 2, "on": True}], "m": {"a.b/c": 5}}


@pytest.mark.parametrize(
    ("path", "found"),
    [
        (".a[0].k", ["x"]),
        (".a[-1].n", [2]),
        (".a[5]", []),
        (".a[*].n", [1, 2]),
        (".a[1:].n", [2]),
        (".a[1,0].n", [2, 1]),
        ("..n", [1, 2]),
        (".m.*", [5]),
        (r".m.a\.b/c", [5]),
        (r".m['a\.b/c']", [5]),
        ('.a[?(@.k=="y)")].n', [2]),
        (".a[?(@.k == 'x')].n", [1]),
        (".a[?(@.n>1)].n", [2]),
        (".a[?(@.on)].n", [2]),
        (".a.k", []),
    ],
)
def test_jsonpath(path, found):
    assert jsonpath.find(jsonpath.parse(path), SAMPLE) == found


def test_cells_take_the_type_of_their_column():
    declared = [
        ("string", ".a[0]"),
        ("integer", ".a[0].k"),
        ("boolean", ".a[1].on"),
        ("date", ".t"),
        ("date", ".a[0].k"),
    ]
    columns = Columns([{"name": "C", "type": kind, "jsonPath": path} for kind, path in declared])
    obj = {**SAMPLE, "metadata": {"name": "a"}, "t": "1970-01-01T00:00:00Z"}
    assert columns.cells(obj, 300) == ["a", '{"k":"x","n":1}', None, True, "5m", "<invalid>"]
