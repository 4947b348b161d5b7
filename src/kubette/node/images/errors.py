"""How the work on an image fails."""

import contextlib
from collections.abc import Iterator

from kubette.api.errors import InputError


class ImageError(InputError):
    """An image cannot be loaded, pulled or unpacked. The message suits an event or a terminal."""


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    """Prefixes any failure with what was being done. A full disk, too, becomes an `ImageError`."""
    try:
        yield
    except (ImageError, OSError) as error:
        raise ImageError(f"{action}: {error}") from error
