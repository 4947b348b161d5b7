"""Hypothesis strategies for JSON. Keys are few, so that two values often overlap."""

from hypothesis import strategies as st

keys = st.sampled_from(["a", "b", "c", "x/y", "~"])
scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=5)


def _containers(children):
    return st.lists(children, max_size=3) | st.dictionaries(keys, children, max_size=3)


json_values = st.recursive(st.none() | scalars, _containers, max_leaves=10)
json_objects = st.dictionaries(keys, st.recursive(scalars, _containers, max_leaves=8), max_size=4)
