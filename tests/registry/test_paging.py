import pytest

from kubette.api.errors import ApiError
from kubette.api.objects import name_of
from kubette.api.resources import CONFIG_MAPS


async def create(plane, name, **labels):
    await plane.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}})


async def page(plane, token="", **options):
    listing = await plane.client.call("list", CONFIG_MAPS, "default", options={"continue": token, **options})
    return "".join(map(name_of, listing["items"])), listing["metadata"].get("continue")


async def test_a_token_expires_five_minutes_after_the_first_page_and_the_list_can_go_on(plane):
    for name in "abce":
        await create(plane, name)
    _, token = await page(plane, limit="1")
    await create(plane, "d")
    await plane.advance(299)
    names, token = await page(plane, token, limit="1")
    assert names == "b"
    await plane.advance(2)
    with pytest.raises(ApiError) as refusal:
        await page(plane, token, limit="1")
    assert (refusal.value.code, refusal.value.reason) == (410, "Expired")
    names, token = await page(plane, refusal.value.status["metadata"]["continue"], limit="2")
    assert names == "cd"
    assert await page(plane, token, limit="2") == ("e", None)


@pytest.mark.parametrize("limit", ["1", "2", "3", "4"])
async def test_the_pages_of_a_list_by_label_show_its_first_revision(plane, limit):
    for name, tier in zip("abcde", "xyxyx", strict=True):
        await create(plane, name, tier=tier)
    seen, token = await page(plane, limit=limit, labelSelector="tier=x")
    await create(plane, "f", tier="x")
    while token:
        names, token = await page(plane, token, limit=limit, labelSelector="tier=x")
        seen += names
    assert seen == "ace"


async def test_even_in_an_idle_cluster_an_expired_list_goes_on_at_a_new_revision(plane):
    for name in "ab":
        await create(plane, name)
    _, token = await page(plane, limit="1")
    first = plane.store.cache.revision
    await plane.advance(301)
    with pytest.raises(ApiError, match="too old"):
        await page(plane, token)
    assert plane.store.cache.revision == first + 1
