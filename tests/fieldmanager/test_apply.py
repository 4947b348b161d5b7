"""Short stories of server-side apply, on both servers. `python -m tools.fuzz --applies` tells many more."""

import pytest

from kubette.fieldmanager import merging
from tests.support.webhooks import webhook_server
from tools.fuzz import applies, subjects

SEEDS = range(4)


@pytest.fixture
def running(both):
    return both.running


def convert(request):
    objects = [subjects.converted(obj, request["desiredAPIVersion"]) for obj in request["objects"]]
    return {"result": {"status": "Success"}, "convertedObjects": objects}


async def test_built_in_kinds_are_owned_and_merged_as_upstream(running):
    for subject in subjects.BUILT_IN:
        await applies.tell(running, subject, SEEDS)
    assert not running.report.differing, str(running.report)
    assert min(running.report.codes[code] for code in (200, 201, 409, 422)) > 1


async def test_custom_resources_are_too_across_versions_and_schema_changes(running, tmp_path):
    async with webhook_server(tmp_path) as hooks:
        for subject in subjects.custom(f"{running.namespace}.example.com", hooks.serve("convert", convert)):
            await applies.tell(running, subject, SEEDS)
    assert not running.report.differing, str(running.report)
    assert min(running.report.codes[code] for code in (200, 201, 409, 422, 500)) > 1


async def test_fields_that_are_not_pruned_are_found(running, monkeypatch):
    monkeypatch.setattr(merging, "pruned", lambda schema, value, given_up, owned: value)
    await applies.tell(running, subjects.BUILT_IN[0], SEEDS)
    assert running.report.differing
