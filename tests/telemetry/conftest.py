import io

import pytest

from kubette.telemetry import logs
from tests.server.wire import wired


@pytest.fixture
async def wire(plane, tmp_path):
    async with wired(plane, tmp_path) as running:
        yield running


@pytest.fixture
def output():
    """The log, at verbosity 2 until `output.at(...)` says otherwise."""

    class Output(io.StringIO):
        def at(self, verbosity, **options):
            logs.configure(verbosity, stream=self, **options)

    (stream := Output()).at(2)
    yield stream
    logs.configure()
