from kubette.api.resources import PRIORITY_CLASSES
from tests.support.refusals import refusal


async def test_the_system_priority_classes_cannot_be_deleted(plane):
    assert (await refusal(plane.client.delete(PRIORITY_CLASSES, "", "system-node-critical"))).code == 403
