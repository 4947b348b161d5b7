"""`kubette doctor`."""

import sys
import tempfile
from pathlib import Path

import click

from kubette.api.errors import InputError
from kubette.cli.groups import path_option


@click.command()
@path_option("--data-dir", metavar="DIR", help="Try the overlay in this folder, instead of in the temporary one.")
def command(data_dir: Path | None) -> None:
    """Check that this machine can run containers, and print the cure for what it lacks.

    It exits with 1 if --runtime container would refuse to start.

    \b
    Examples:
      kubette doctor
    """
    from kubette.node.runtimes.container.doctor import examine
    from kubette.node.runtimes.process.runtime import describe_confinement

    try:
        temporary = tempfile.TemporaryDirectory(prefix="kubette-doctor-", dir=data_dir)
    except OSError as error:
        raise InputError(f"cannot make a folder in {data_dir or 'the temporary folder'}: {error.strerror}") from None
    with temporary as folder:
        findings = examine(Path(folder).resolve() / "trial")
    for each in findings:
        print(f"{'FAIL' if each.fatal else 'WARN' if each.cure else 'ok':4}  {each}")
    refused = any(each.fatal for each in findings)
    print(f"\n--runtime container {'cannot run' if refused else 'can run'} here.")
    print(f"--runtime process {describe_confinement()}.")
    sys.exit(refused)
