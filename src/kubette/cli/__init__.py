"""The command line: parse arguments, call, print."""

import contextlib
import gc
import resource
import sys

_OPEN_FILES = (1 << 20, 10240)  # macOS reports no hard limit, but refuses more than the second


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # answered before anything slow is imported
        print(version_text())
        return
    gc.set_threshold(100_000)  # imports leave next to no garbage
    from kubette.cli.app import run

    _raise_open_file_limit()
    run()


def _raise_open_file_limit() -> None:
    """Every connection takes a descriptor, and every real container four, so the usual 1,024 are soon used up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError):
            return resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))


def version_text() -> str:
    from kubette import __version__

    return f"kubette {__version__} (Kubernetes 1.34)"
