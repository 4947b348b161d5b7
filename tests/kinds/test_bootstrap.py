from kubette.api.resource import built_ins
from tests.support.refusals import cells


async def test_every_seeded_object_prints_and_passes_its_own_validation(plane):
    snapshot = plane.store.snapshot()
    for obj in (obj for objects in snapshot.values() for obj in objects):
        assert cells(plane, obj)[0] == obj["metadata"]["name"]
        await plane.patch(obj, {"metadata": {"labels": {"touched": "yes"}}})
    assert len(snapshot) > 8


async def test_kinds_read_without_their_own_strategy_would_read_the_same_with_them(plane):
    """A catalog hands out a plain strategy for such reads, to spare importing every kind at start-up."""
    catalog = plane.registry.catalog
    for key in built_ins():
        plain, own = catalog.find_to_read(*key), catalog.find(*key)
        facts = [
            (
                strategy.collection,
                strategy.converts,
                strategy.deprecation,
                {"list", "watch"} & {verb for verb, _ in strategy.handlers},
            )
            for strategy in (plain, own)
        ]
        assert facts[0] == facts[1], key
