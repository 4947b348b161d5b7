"""The `kubette` command. A subcommand's module in `commands` is imported only when it is asked for."""

import importlib
import sys

import click

from kubette.api.errors import ApiError, InputError
from kubette.cli import version_text

COMMANDS = (
    "up",
    "down",
    "run",
    "enter",
    "explore",
    "plan",
    "why",
    "snapshot",
    "scheduler",
    "controllers",
    "node",
    "join-config",
    "images",
    "doctor",
    "ship-logs",
    "backup",
    "restore",
    "completion",
)
BAD_INPUT = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"kubette.cli.commands.{cmd_name.replace('-', '_')}").command
        command.name = cmd_name
        return command


@click.group(
    "kubette",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100, "show_default": True},
)
@click.version_option(message=version_text(), version="", help="Print the version.")
def app() -> None:
    """Kubernetes 1.34 in one Python process: no Docker, no root.

    \b
    Examples:
      kubette up
      kubette run -f app.yaml -- kubectl get pods
      kubette plan -f dump.json --drain node-1
    """


def run() -> None:
    try:
        app(prog_name="kubette")
    except (InputError, ApiError) as error:
        print(f"kubette: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
