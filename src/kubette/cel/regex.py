"""Users' regular expressions: RE2's syntax, as in Go, and matching in linear time."""

import functools
from typing import Any


@functools.lru_cache(maxsize=512)
def compiled(pattern: str) -> Any:
    """Raises ValueError, with the reason."""
    import re2  # type: ignore[import-untyped, unused-ignore]

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"error parsing regexp: {reason}") from None


def matches(text: str, pattern: str) -> bool:
    return compiled(pattern).search(text) is not None
