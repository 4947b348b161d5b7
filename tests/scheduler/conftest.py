import io
import json
import sys
import types

import pytest

from kubette.telemetry import logs
from tests.scheduler.world import World


@pytest.fixture
async def world(plane):
    """With the default scheduler running. `await world.start(config)` replaces it."""
    made = World(plane)
    await made.start()
    return made


@pytest.fixture
def named(monkeypatch):
    """Gives a class an import path, which a configuration can then name."""
    module = types.ModuleType("plugins_under_test")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def register(plugin):
        setattr(module, plugin.__name__, plugin)
        return f"{module.__name__}:{plugin.__name__}"

    return register


@pytest.fixture
def logged():
    """Call it with a verbosity to get a function that lists the records so far."""
    stream = io.StringIO()

    def at(verbosity):
        logs.configure(verbosity, json=True, stream=stream)
        return lambda: [json.loads(line) for line in stream.getvalue().splitlines()]

    yield at
    logs.configure()
