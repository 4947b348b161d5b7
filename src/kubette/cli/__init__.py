"""The command line: parse arguments, call, print."""

import sys


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # answered before anything slow is imported
        print(version_text())
        return
    from kubette.cli.app import run

    run()


def version_text() -> str:
    from kubette import __version__

    return f"kubette {__version__} (Kubernetes 1.34)"
