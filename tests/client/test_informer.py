import pytest

from kubette.api import errors
from kubette.api.resources import CONFIG_MAPS
from kubette.client.informer import Informer


@pytest.mark.parametrize(("code", "failures", "logged"), [(401, 1, 1), (403, 3, 1), (503, 3, 0), (503, 9, 1)])
async def test_a_refusal_or_a_lasting_failure_is_logged_once_as_an_error(plane, caplog, code, failures, logged):
    for _ in range(failures):
        plane.fail(errors.ApiError(code, "", "not now"), verb="list")
    informer = Informer(plane.client, plane.scope, CONFIG_MAPS)
    await plane.advance(300)
    assert informer.has_synced
    assert caplog.messages == ['"Failed to list or watch" err="not now" resource="configmaps"'] * logged
