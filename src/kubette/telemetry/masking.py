"""Keeps credentials out of whatever is written down. Callers leave Secrets out; this finds tokens by their format."""

from __future__ import annotations

import functools
import re

MASK = "<masked>"
TOKEN_PREFIX = "kubette_"  # of the admin's token, so that it can be recognized anywhere
_API_PARAMETERS = frozenset(
    (
        *("allowWatchBookmarks", "continue", "fieldSelector", "labelSelector", "limit", "resourceVersion", "watch"),
        *("resourceVersionMatch", "sendInitialEvents", "timeout", "timeoutSeconds", "includeObject", "pretty"),
        *("dryRun", "fieldManager", "fieldValidation", "force", "gracePeriodSeconds", "orphanDependents"),
        *("propagationPolicy", "container", "follow", "limitBytes", "previous", "sinceSeconds", "sinceTime"),
        *("tailLines", "timestamps", "stdin", "stdout", "stderr", "tty", "ports", "exclude", "verbose", "hash"),
    )
)


@functools.cache
def _shapes() -> re.Pattern[str]:
    # Each alternative consumes all that it scans, so no text takes more than linear time.
    return re.compile(
        rf"(?P<admin>{TOKEN_PREFIX}[\w-]{{43}})"
        r"|eyJ[\w-]++(?P<jwt>\.[\w-]++\.[\w-]*+)?"
        r"|(?<=[Bb]earer )(?P<bearer>[\w.~+/=-]{16,}+)"
        r'|(?<=://)[^\s/"\\@]++(?P<login>(?=@))?',
        re.ASCII,
    )


def mask_text(text: str) -> str:
    """Without tokens, and without the user and password of any URL. JSON stays JSON."""
    return _shapes().sub(lambda found: MASK if found.lastgroup else found[0], text)


def mask_query(url: str) -> str:
    """Only the API's own parameters keep their values, and an exec its program but not the arguments."""
    path, mark, query = url.partition("?")
    shown, program_seen = [], False
    for parameter in query.split("&") if query else ():
        name, equals, _ = parameter.partition("=")
        harmless = name in _API_PARAMETERS or (name == "command" and not program_seen)
        program_seen |= name == "command"
        shown.append(parameter if harmless else f"{name}={MASK}" if equals else MASK)
    return f"{path}{mark}{'&'.join(shown)}"
