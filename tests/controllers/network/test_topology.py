from collections import Counter

import pytest

from kubette.controllers.network.topology import NoHints, hinted_zones

EVEN = {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize(
    ("zones", "shares", "hints"),
    [
        ("aabb", EVEN, "aabb"),
        ("aaaa", EVEN, "aabb"),
        ("aaaaabbbb", EVEN, "aaaaabbbb"),
        ("aabb", {"a": 0.75, "b": 0.25}, "aaab"),
    ],
)
def test_zones_get_endpoints_in_proportion(zones, shares, hints):
    assert Counter(hinted_zones(list(zones), shares)) == Counter(hints)


@pytest.mark.parametrize(
    ("zones", "why"), [(["a"], "Insufficient number"), (["a", "a", "b"], "overload"), (["a", ""], "do not have a zone")]
)
def test_there_are_no_hints_that_would_overload_an_endpoint(zones, why):
    with pytest.raises(NoHints, match=why):
        hinted_zones(zones, EVEN)
