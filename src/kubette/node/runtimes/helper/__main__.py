"""Runs as a script in a bare interpreter: `python -I -S __main__.py CHANNEL PARENT`."""

import os
import sys
from types import ModuleType


def _skip_parent_packages() -> None:
    """Their `__init__` files import libraries, which would slow every fork and are not on this interpreter's path."""
    folder = os.path.dirname(os.path.abspath(__file__))
    for name in ("kubette.node.runtimes", "kubette.node", "kubette"):
        folder = os.path.dirname(folder)
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [folder]


if __name__ == "__main__":
    _skip_parent_packages()
    from kubette.node.runtimes.helper.startup import main

    main(int(sys.argv[1]), int(sys.argv[2]))
