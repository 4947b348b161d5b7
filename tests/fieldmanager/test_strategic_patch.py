from hypothesis import given
from hypothesis import strategies as st

from kubette.api.schema import named_schema
from kubette.fieldmanager.strategic_patch import strategic_patch

CONTAINER = named_schema("io.k8s.api.core.v1.Container")


environments = st.dictionaries(st.sampled_from("ABCDE"), st.sampled_from("xyz"))


def env_list(variables):
    return [{"name": name, "value": value} for name, value in variables.items()]


@given(environments, environments, st.sets(st.sampled_from("ABCDE")))
def test_a_strategic_patch_merges_a_keyed_list_as_if_it_were_a_map(stored, changes, deleted):
    patch = {
        "env": env_list(changes) + [{"name": name, "$patch": "delete"} for name in sorted(deleted - changes.keys())]
    }
    patched = strategic_patch(CONTAINER, {"env": env_list(stored)}, patch)
    merged = {item["name"]: item["value"] for item in patched["env"]}
    assert merged == {name: value for name, value in stored.items() if name not in deleted} | changes
    assert [name for name in merged if name in changes] == list(changes)
    assert strategic_patch(CONTAINER, patched, patch) == patched
