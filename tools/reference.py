"""`python -m tools.reference` writes docs/reference.md from the public names and the commands."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import kubette
from kubette.cli.app import app

PAGE = Path(__file__).parents[1] / "docs/reference.md"
MODULES = ("kubette", "kubette.testing", "kubette.scheduler")
INTRODUCTION = """# Reference

These are the public commands and Python names. `kubette COMMAND --help` explains each option, and the
[other pages](../README.md#docs) show how they are used. This page is generated from the code."""


def summary(thing: object) -> str:
    """The first sentence of its own docstring."""
    text = " ".join((getattr(thing, "__doc__", None) or "").split("\n\n")[0].split())
    return re.split(r"(?<=\.) (?=[A-Z`])", text)[0].replace("|", r"\|")


def call(name: str, function: Any) -> str:
    """Its parameters without their types. An optional one ends in "="."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parameters = [
        stars.get(each.kind, "") + each.name + ("" if each.default is each.empty else "=")
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"`{name}({', '.join(parameters)})`"


def commands(group: click.Group, prefix: str) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix} {name}")
            continue
        arguments = [each.make_metavar(context) for each in command.params if isinstance(each, click.Argument)]
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        flags = " ".join(f"`{max(each.opts, key=len)}`" for each in options)
        usage = " ".join([prefix, name, *arguments]).replace("|", r"\|")
        yield f"| `{usage}` | {command.get_short_help_str(limit=200)} | {flags} |"


def names(module_name: str) -> Iterator[str]:
    module = importlib.import_module(module_name)
    for name in module.__all__:
        value = getattr(module, name)
        is_called = inspect.isfunction(value) or name == "Cluster"
        yield f"| {call(name, value) if is_called else f'`{name}`'} | {summary(value)} |"


def members(cls: type) -> Iterator[str]:
    for name, member in inspect.getmembers(cls):
        if not name.startswith("_"):
            yield f"| {call(name, member) if callable(member) else f'`{name}`'} | {summary(member)} |"


def page() -> str:
    sections = [INTRODUCTION, table("Commands", ("Command", "Purpose", "Options"), commands(app, "kubette"))]
    sections += [table(f"`{module}`", ("Name", "Purpose"), names(module)) for module in MODULES]
    sections.append(table("Members of `Cluster`", ("Member", "Purpose"), members(kubette.Cluster)))
    return "\n\n".join(sections) + "\n"


def table(title: str, columns: tuple[str, ...], rows: Iterator[str]) -> str:
    return "\n".join([f"## {title}", "", f"| {' | '.join(columns)} |", f"|{'---|' * len(columns)}", *rows])


if __name__ == "__main__":
    PAGE.write_text(page())
