import copy

from hypothesis import given

from kubette.api.schema import ANY
from kubette.fieldmanager import fieldsets
from kubette.fieldmanager.compare import compare_objects, specified
from tests.support.values import json_objects


@given(json_objects, json_objects)
def test_field_sets_behave_as_sets_of_paths(first, second):
    left, right = specified(ANY, first), specified(ANY, second)

    def members(fields):
        return set(fieldsets.paths(fields))

    assert members(fieldsets.union(left, right)) == members(left) | members(right)
    assert members(fieldsets.difference(left, right)) == members(left) - members(right)
    assert members(fieldsets.intersection(left, right)) == members(left) & members(right)


@given(json_objects, json_objects)
def test_fields_differ_exactly_when_objects_do(old, new):
    assert compare_objects(ANY, old, copy.deepcopy(old)) == ({}, {})
    assert any(compare_objects(ANY, old, new)) or old == new
