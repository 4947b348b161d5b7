import codecs
import gzip
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.errors import InputError
from kubette.formats import files
from kubette.formats.json_text import parse_json
from kubette.formats.yaml_text import TextError, parse_yaml
from kubette.planner.dumps.origin import Origin
from kubette.planner.dumps.sources import read_dump
from tests.support.objects import config_map
from tests.support.values import json_values

OBJECTS = [config_map("a", note="café\nline two\n"), config_map("b")]
YAML = yaml.safe_dump_all(OBJECTS, allow_unicode=True)
LINES = "\n".join(json.dumps(obj, ensure_ascii=False) for obj in OBJECTS)
TEXTS = {
    "yaml": YAML,
    "empty documents": f"---\n# nothing\n---\n{YAML}---\n\n---\n",
    "json lines": LINES,
    "json between separators": LINES.replace("\n", "\n---\n"),
    "list": json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent=2),
}
SAVES = {
    "plain": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "unmarked utf-16": lambda text: text.encode("utf-16-le"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


def read(tmp_path, data):
    (path := tmp_path / "file").write_bytes(data)
    return [document.value for document in files.read_objects([path])]


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("text", TEXTS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, save):
    assert read(tmp_path, SAVES[save](TEXTS[text])) == OBJECTS


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a": 1,\n"b": ]', "file:2: "),
        (b"[" * 100_000, "max.* depth"),
        (b'{"a":' * 100_000, "max.* depth"),
        (b"\x89PNG\0\xff", "not a text file"),
        (gzip.compress(b"a: 1", mtime=0)[:-6], "cannot read"),
        (b"just words", "file:1: expected a Kubernetes object"),
        (b"{apiVersion: v1, kind: Pod, metadata: {name: 7}}", "put 7 in quotes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_its_cause(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, data)


@pytest.mark.parametrize(
    ("encoding", "stray"), [("utf-8", b"\xe9"), ("utf-8-sig", b"\xe9"), ("utf-16", b"\0\xd8"), ("utf-16", b"\0\xdc")]
)
@pytest.mark.parametrize("text", ["yaml", "json lines", "list"])
def test_a_stray_byte_is_refused_with_its_line_by_manifests_and_dumps(tmp_path, text, encoding, stray):
    """One stray byte once made a manifest read as cp1252, and a dump as UTF-8 with a replacement character."""
    before, marker, after = TEXTS[text].partition("line two")
    data = (before + marker + after).encode(encoding)
    cut = len(before.encode(encoding))
    (path := tmp_path / "file").write_bytes(data[:cut] + stray + data[cut:])
    line = before.count("\n") + 1
    for reader in (files.read_objects, lambda paths: read_dump(paths, Origin())):
        with pytest.raises(InputError, match=f"file:{line}: .*not valid text"):
            list(reader([path]))


def test_the_size_limit_counts_what_gzip_unpacks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="larger than 1 MiB"):
        read(tmp_path, gzip.compress(b" " * (2 << 20)))


def test_aliases_cannot_blow_a_document_up():
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
    with pytest.raises(TextError, match="excessive aliasing"):
        parse_yaml(laughs)


def test_yaml_scalars_read_as_kubectl_reads_them():
    text = "[2020-01-01, =, 1:30, 0644, 0x1f, 1e3, 1.5, yes, 'yes', ~, {<<: {a: 1}, 2: b}]"
    assert parse_yaml(text) == ["2020-01-01", "=", "1:30", 420, 31, 1000, 1.5, True, "yes", None, {"a": 1, "2": "b"}]


@given(json_values)
def test_any_value_survives_json_and_yaml(value):
    assert parse_json(json.dumps(value).encode()) == value
    assert parse_yaml(yaml.safe_dump([value], default_style='"')) == [value]


@given(st.text("ab1:-[]{},&*!|>'\"#? \n<", max_size=30))
def test_any_text_parses_or_is_refused_with_a_line(text):
    try:
        documents = files.parse_documents(text, "text")
    except InputError as error:
        assert str(error).startswith("text:")
    else:
        json.dumps([document.value for document in documents])


def test_repeated_keys_are_noticed():
    found = []
    assert parse_json(b'{"a": [{"b": 1, "b": 2}], "c": ":"}', found) == {"a": [{"b": 2}], "c": ":"}
    assert found == [("a[0].b", 2)]
