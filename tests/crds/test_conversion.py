import pytest

from kubette.api.errors import ApiError
from kubette.api.objects import name_of
from tests.support.definitions import converting, defined, object_of, version, widget
from tests.support.webhooks import webhook_server


def convert(request, **changes):
    """v1 has a size, and v2 a count."""
    wanted = request["desiredAPIVersion"]
    old, new = ("size", "count") if wanted.endswith("v2") else ("count", "size")
    objects = [
        {"apiVersion": wanted, "kind": obj["kind"], "metadata": obj["metadata"] | changes, new: obj.get(old), "junk": 1}
        for obj in request["objects"]
    ]
    return {"result": {"status": "Success"}, "convertedObjects": objects}


TWO_VERSIONS = (
    version("v1", object_of(size={"type": "integer"})),
    version("v2", object_of(count={"type": "integer"}), storage=False),
)


async def test_a_webhook_converts_writes_and_whole_lists(plane, tmp_path):
    async with webhook_server(tmp_path) as server:
        config = server.serve("convert", lambda request: convert(request, labels={"seen": "yes"}, generation=7))
        await defined(plane, *TWO_VERSIONS, conversion=converting(config))
        created = await plane.create(widget("a", "example.com/v2", count=1))
        await plane.create(widget("b", size=2))
        stored = plane.store.cache.get("widgets.example.com", "", "a")
        assert (stored["apiVersion"], stored["size"], "junk" in stored) == ("example.com/v1", 1, False)
        assert (created["metadata"]["labels"], created["metadata"]["generation"]) == ({"seen": "yes"}, 1)
        server.calls.clear()
        assert [obj["count"] for obj in await plane.client.list(plane.resource_of(created))] == [1, 2]
        assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("respond", "complaint"),
    [
        ({"result": {"status": "Failure", "message": "not today"}}, "failed: not today"),
        ({"result": {"status": "Success"}}, "returned 0 objects, expected 1"),
        (lambda request: convert(request, name="other"), "must have the same name"),
        (lambda request: convert(request, labels={"a b": ""}), "invalid metadata"),
    ],
)
async def test_a_bad_conversion_fails_the_request_but_not_the_cleanup(plane, tmp_path, respond, complaint):
    async with webhook_server(tmp_path) as server:
        crd = await defined(plane, *TWO_VERSIONS, conversion=converting(server.serve("convert", respond)))
        await plane.create(widget(size=1))
        with pytest.raises(ApiError, match=complaint):
            await plane.current(widget(api_version="example.com/v2"))
        await plane.delete(crd)
        await plane.settle()
        assert await plane.current(crd) is None


async def test_selectors_see_the_version_that_is_asked_for(plane, tmp_path):
    """They read the stored form, in which `count!=1` held for every object, and so deleted them all."""
    stored, other = TWO_VERSIONS
    async with webhook_server(tmp_path) as server:
        other = {**other, "selectableFields": [{"jsonPath": ".count"}]}
        await defined(plane, stored, other, conversion=converting(server.serve("convert", convert)))
        a, b, _ = [await plane.create(widget(name, size=size)) for name, size in zip("abc", (1, 2, 1), strict=True)]
        resource, ones = plane.resource_of(widget(api_version="example.com/v2")), {"fieldSelector": "count=1"}
        page = await plane.client.call("list", resource, options={**ones, "limit": "1"})
        rest = await plane.client.call("list", resource, options={**ones, "continue": page["metadata"]["continue"]})
        assert [[name_of(obj) for obj in each["items"]] for each in (page, rest)] == [["a"], ["c"]]

        watch = await plane.client.watch(resource, options=ones)
        await plane.patch(a, {"size": 3})
        await plane.patch(b, {"size": 1})
        await plane.client.call("deletecollection", resource, options={"fieldSelector": "count!=1"})
        events = [f"{event.type} {name_of(event.object)}" for event in await watch.next_events()]
        watch.close()
        assert events == ["ADDED a", "ADDED c", "DELETED a", "ADDED b"]
        assert list(plane.store.cache.in_namespace("widgets.example.com")) == ["b", "c"]
