import io

import pytest

from kubette.telemetry import logs


@pytest.fixture
def output():
    """The log, at verbosity 2 until `output.at(...)` says otherwise."""

    class Output(io.StringIO):
        def at(self, verbosity, **options):
            logs.configure(verbosity, stream=self, **options)

    (stream := Output()).at(2)
    yield stream
    logs.configure()
