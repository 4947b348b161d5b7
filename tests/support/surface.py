"""The public surface as lines of text. `python -m tests.support.surface` adds the new ones to the record."""

import functools
import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import click

from kubette.cli.app import app

RECORD = Path(__file__).parents[1] / "public_surface.txt"
DUMP = Path(__file__).parents[2] / "examples/planner/dump.json"
USERS_MAPS = (".labels", ".allocatable", "[].before", "[].after", ".scores")
MODULES = ("kubette", "kubette.testing", "kubette.scheduler")
# Members that only kubette itself uses, and that the docs leave out.
INTERNAL = {
    "AsyncCluster": "__init__",
    "Client": "__init__",
    "Fault": "__init__",
    "NodeInfo": (
        "__init__ add by_uid copy describe exists held images ports remove row taints traits unschedulable version"
    ),
    "PodInfo": "demand marks ports terminating terms weighs_like",
    "Snapshot": "__init__ revision scripts time",
}


def _callable(path, function):
    """A line for each parameter, so that a new optional one changes no old line."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    required = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"{'async ' if inspect.iscoroutinefunction(function) else ''}{path}({', '.join(required)})"
    for position, each in enumerate(parameters):
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path} takes {each.replace(annotation=each.empty)} at {position}"
        elif each.default is not each.empty:
            yield f"{path} takes {each.name}={each.default!r}"


def _members(path, cls):
    yield f"class {path}"
    own = [base for base in cls.__mro__ if base.__module__.startswith("kubette")]
    yield from (f"{path} is {base.__name__}" for base in cls.__mro__[1:-1] if issubclass(base, Exception))
    names = {name for base in own for name in vars(base) if name == "__init__" or name[0] != "_"}
    for name in sorted(names - set(INTERNAL.get(cls.__name__, "").split())):
        member = getattr(cls, name)
        yield from _callable(f"{path}.{name}", member) if inspect.isroutine(member) else [f"{path}.{name}"]


def _python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            yield from (_members if inspect.isclass(value) else _callable)(f"{module.__name__}.{name}", value)


def _commands():
    context = click.Context(app)
    for name in app.list_commands(context):
        for parameter in app.get_command(context, name).params:
            default = parameter.to_info_dict()["default"]
            details = " required" * parameter.required + " repeatable" * parameter.multiple
            details += f" ={default}" if isinstance(default, str | int | float) and default else ""
            yield from (f"kubette {name} {flag}{details}" for flag in parameter.opts + parameter.secondary_opts)


def _keys(path, value):
    """Of a report. Maps of the user's own names, such as labels, end the descent."""
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(USERS_MAPS):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", item)


def _reports():
    questions = {"plan": ["--drain", "node-3"], "why": ["shop/db-0"]}
    for name, question in questions.items():
        command = [sys.executable, "-m", "kubette", name, *question, "-f", DUMP, "-o", "json"]
        yield from dict.fromkeys(
            _keys(f"report of {name}", json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout))
        )


@functools.cache
def surface():
    return [*_python(), *_commands(), *_reports()]


def recorded():
    return RECORD.read_text().splitlines()


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in dict.fromkeys(recorded() + surface())))
