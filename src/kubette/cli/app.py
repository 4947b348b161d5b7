"""The `kubette` command. Each subcommand is the function `command` in the module of its name."""

import importlib
import sys
from typing import Annotated

import typer

from kubette.api.errors import ApiError, InputError
from kubette.cli import version_text

COMMANDS = ("up", "down", "run", "scheduler", "controllers", "node", "ship-logs", "backup", "restore")
BAD_INPUT = 2


def _show_version(asked: bool) -> None:
    if asked:
        print(version_text())
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Kubernetes 1.34 in one Python process: no Docker, no root.

    \b
    Examples:
      kubette up
      kubette run -f app.yaml -- kubectl get pods
    """


def build(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="kubette",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_root)
    for name in names:
        module = importlib.import_module(f"kubette.cli.{name.replace('-', '_')}")
        app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def run() -> None:
    chosen = tuple(name for name in sys.argv[1:2] if name in COMMANDS)  # the others need not be imported
    try:
        build(chosen or COMMANDS)(prog_name="kubette")
    except (InputError, ApiError) as error:
        print(f"kubette: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
