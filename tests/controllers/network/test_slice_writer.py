from hypothesis import given
from hypothesis import strategies as st

from kubette.api.objects import with_metadata
from kubette.controllers.network.slice_writer import DesiredSlices, pack


@given(st.lists(st.sets(st.tuples(st.integers(0, 20), st.sampled_from([80, 81]))), max_size=5))
def test_packing_holds_each_endpoint_once_and_then_rests(rounds):
    owner = {"uid": "1", "controller": True}
    stored, created = {}, 0
    for wanted in rounds:
        wish = DesiredSlices({"labels": {}, "annotations": {}, "ownerReferences": [owner]}, limit=4)
        for address, port in sorted(wanted):
            wish.add("IPv4", [{"port": port}], {"addresses": [str(address)]})
        written, deleted = pack(wish, list(stored.values()))
        for each in written:
            name = each["metadata"].get("name") or str(created := created + 1)
            stored[name] = with_metadata(each, name=name)
        for each in deleted:
            del stored[each["metadata"]["name"]]
        held = [
            (int(one["addresses"][0]), each["ports"][0]["port"])
            for each in stored.values()
            for one in each["endpoints"]
        ]
        assert sorted(held) == sorted(wanted)
        assert all(len(each["endpoints"]) <= 4 for each in stored.values())
        assert pack(wish, list(stored.values())) == ([], [])
