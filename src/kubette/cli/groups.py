"""Flags that several commands share, and that reach a command as one value."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
PATH = click.Path(path_type=Path, readable=False)  # whoever opens it reports what is wrong


def path_option(*names: str, metavar: str = "FILE", **settings: Any) -> Decorator:
    return click.option(*names, type=PATH, metavar=metavar, **settings)


def flag_group(parameter: str | None, *flags: Decorator) -> Callable[[Callable[..., Any]], Decorator]:
    """Makes a decorator of a function of these flags. The command gets its result as `parameter`, if that is named."""

    def define(build: Callable[..., Any]) -> Decorator:
        names = list(inspect.signature(build).parameters)

        def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(command)
            def with_group(**arguments: Any) -> Any:
                value = build(**{name: arguments.pop(name) for name in names})
                return command(**arguments, **({parameter: value} if parameter else {}))

            decorated: Callable[..., Any] = with_group
            for flag in reversed(flags):
                decorated = flag(decorated)
            return decorated

        return decorate

    return define
