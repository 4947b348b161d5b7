"""The expected texts are upstream's."""

import pytest

from kubette.api.errors import ApiError
from kubette.api.requests import APPLY_PATCH, JSON_PATCH, MERGE_PATCH, Request
from kubette.formats.json_text import parse_json
from kubette.formats.yaml_text import parse_yaml
from tests.support.definitions import defined, object_of, version

JSON = b'{"zed": 1, "metadata": {"name": "a", "labels": {"a": "a", "a": "b"}, "aa": 1}, "abc": {"x": 1, "x": 2}}'
YAML = b"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  name: a\n"


def sent(text, verb="create", patch_type="", directive="Warn", resource=("", "v1", "configmaps", "default")):
    duplicates, is_yaml = [], text[:1] not in b"{["
    body = (parse_yaml if is_yaml else parse_json)(text, duplicates)
    options = {"fieldValidation": directive, "fieldManager": "test"}
    request = Request(verb, *resource, "a" if patch_type else "", "", body, options, patch_type)
    request.duplicate_fields, request.is_yaml = duplicates, is_yaml
    return request


async def warnings(plane, request):
    await plane.client.send(request)
    return ", ".join(request.warnings).replace(" field", "").replace('"', "")


async def test_a_create_lists_them_as_they_come_and_a_patch_sorted(plane):
    assert await warnings(plane, sent(JSON)) == (
        "unknown zed, duplicate metadata.labels.a, unknown metadata.aa, unknown abc"
    )
    assert await warnings(plane, sent(JSON, "patch", MERGE_PATCH)) == (
        "duplicate metadata.labels.a, duplicate abc.x, unknown abc, unknown metadata.aa, unknown zed"
    )
    patch = b'[{"op": "add", "path": "/zed", "value": 1, "other": 1, "op": "add"}]'
    assert await warnings(plane, sent(patch, "patch", JSON_PATCH)) == (
        "json patch unknown [0].other, json patch duplicate [0].op, unknown zed"
    )


async def test_a_custom_resource_lists_its_metadata_first(plane):
    await defined(plane, version(schema=object_of()))
    text = b'{"apiVersion": "example.com/v1", "kind": "Widget", ' + JSON[1:]
    assert await warnings(plane, sent(text, resource=("example.com", "v1", "widgets", ""))) == (
        "duplicate metadata.labels.a, duplicate abc.x, unknown metadata.aa, unknown abc, unknown zed"
    )


@pytest.mark.parametrize(
    ("verb", "patch_type", "start"),
    [
        ("create", "", 'ConfigMap in version "v1" cannot be handled as a ConfigMap: strict decoding error'),
        ("patch", APPLY_PATCH, "error strict decoding YAML: error converting YAML to JSON"),
    ],
)
async def test_a_duplicate_in_yaml_is_named_by_its_line(plane, verb, patch_type, start):
    with pytest.raises(ApiError) as raised:
        await plane.client.send(sent(YAML + b"data: {}\n", verb, patch_type, "Strict"))
    assert raised.value.message == f'{start}: yaml: unmarshal errors:\n  line 5: key "name" already set in map'
