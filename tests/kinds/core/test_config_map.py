import pytest

from tests.support.refusals import causes, manifest


@pytest.mark.parametrize(
    ("kind", "key", "value", "field"), [("ConfigMap", "data", "a", "[]"), ("Secret", "stringData", "a", "data")]
)
async def test_data_is_limited_to_a_mebibyte(plane, kind, key, value, field):
    await plane.create(manifest(kind, **{key: {"a": value * 2**20}}))
    assert await causes(plane.create(manifest(kind, "b", **{key: {"a": value * 2**20, "b": "c"}}))) == {
        f"TooLong {field}"
    }
