import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.errors import ApiError
from kubette.fieldmanager.json_patch import MAX_OPERATIONS, json_patch, merge_patch
from tests.support.values import json_objects, json_values, keys


def pointer(key):
    return "/" + key.replace("~", "~0").replace("/", "~1")


def difference(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: difference(old.get(key), value) for key, value in new.items()}


@given(json_objects, json_objects)
def test_a_merge_patch_of_the_difference_leads_from_one_object_to_the_other(old, new):
    untouched = copy.deepcopy(old)
    assert merge_patch(old, difference(old, new)) == new
    assert old == untouched


def test_a_merge_patch_drops_the_null_fields_in_a_list_as_upstream_does():
    items = [None, {"a": None, "b": [{"c": None}]}]
    assert merge_patch({"x": {}}, {"x": items, "y": items}) == {"x": items, "y": [None, {"b": [{}]}]}


paths = st.lists(keys | st.sampled_from(["0", "1", "-"]), max_size=3).map(lambda steps: "".join(map(pointer, steps)))


operations = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test"]),
        "path": paths,
        "from": paths,
        "value": json_values,
    }
)


@given(json_objects, st.lists(operations, max_size=4))
def test_a_json_patch_equals_its_operations_one_by_one_and_never_mutates(document, patch):
    untouched = copy.deepcopy((document, patch))

    def outcome(*patches):
        result = document
        try:
            for each in patches:
                result = json_patch(result, each)
        except ApiError as error:
            return "refused", error.code
        return "patched", result

    assert outcome(patch) == outcome(*([operation] for operation in patch))
    assert (document, patch) == untouched


def test_a_json_patch_is_bounded_in_length_and_growth():
    with pytest.raises(ApiError, match="maximum operations"):
        json_patch({}, [{"op": "test", "path": "/a"}] * (MAX_OPERATIONS + 1))
    with pytest.raises(ApiError, match="copy operations added"):
        json_patch({"a": ["x"]}, [{"op": "copy", "from": "/a", "path": "/a/-"}] * 60)
