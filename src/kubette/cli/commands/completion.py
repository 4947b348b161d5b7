"""`kubette completion`."""

import click
from click import shell_completion

SHELLS = {
    "bash": shell_completion.BashComplete,
    "zsh": shell_completion.ZshComplete,
    "fish": shell_completion.FishComplete,
}


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    Examples:
      eval "$(kubette completion bash)"
      kubette completion fish | source
    """
    print(SHELLS[shell](context.find_root().command, {}, "kubette", "_KUBETTE_COMPLETE").source())
