r"""Users' regular expressions: RE2's syntax, as in Go, and matching in linear time.

Go compiles a class such as `\p{L}` to one instruction. RE2 matches bytes and needs about 1,400, so a valid pattern such
as `\p{L}{1,1000}` takes a second and 100 MB to compile, and is refused by default. But a pattern tells apart only a few
groups of characters. So one character stands in for each group, in the text and in the pattern's Unicode classes.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(
    r"""
    (?P<flags> \(\?[a-zA-Z]*(?:-[a-zA-Z]*)?[:)] )
    | (?P<syntax> \(\?P?<\w*> | [()|*+?^$] | \\[AzbB] )
    | (?P<quoted> \\Q.*?(?:\\E|\Z) )
    | \[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]])*+\]
    | \\[pPx]\{[^}]{0,40}\} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ASCII = "".join(map(chr, range(128)))


class Pattern:
    def __init__(self, source: str) -> None:
        self._program = _compile(source)

    def prepared(self, text: str) -> tuple[Any, str]:
        """An RE2 program, and the text to give it. Positions in that text are those of the original."""
        return self._program, text

    def search(self, text: str) -> bool:
        program, text = self.prepared(text)
        return program.search(text) is not None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        program, text = self.prepared(text)
        return (match.span() for match in program.finditer(text))


class _UnicodePattern(Pattern):
    """An atom is a part of the pattern that matches one character."""

    def __init__(self, source: str) -> None:
        self._parts = list(_parts(source))
        self._atoms = {atom: _compile(atom) for _, atom in self._parts if atom}
        self._stand_ins: dict[tuple[str, ...], str] = {}  # by the atoms that match the group
        self._program = self._narrowed()

    def prepared(self, text: str) -> tuple[Any, str]:
        if text.isascii():
            return self._program, text
        characters = "".join(character for character in dict.fromkeys(text) if not character.isascii())
        members = {atom: set(program.findall(characters)) for atom, program in self._atoms.items()}
        known, table = len(self._stand_ins), {}
        for character in characters:
            group = tuple(atom for atom, matched in members.items() if character in matched)
            table[ord(character)] = self._stand_ins.setdefault(group, character)
        if len(self._stand_ins) > known:
            self._program = self._narrowed()
        return self._program, text.translate(table)

    def _narrowed(self) -> Any:
        """The pattern with each Unicode class cut down to ASCII and the stand-ins."""
        alphabet, parts = _ASCII + "".join(self._stand_ins.values()), []
        for token, atom in self._parts:
            if atom and _has_unicode_class(token):
                members = "".join(f"\\x{{{ord(each):x}}}" for each in self._atoms[atom].findall(alphabet))
                token = f"(?-i:[{members}])" if members else r"[^\x00-\x{10ffff}]"
            parts.append(token)
        return _compile("".join(parts))


def _parts(source: str) -> Iterator[tuple[str, str]]:
    """Each token, and for an atom also the same as a pattern of its own, with the case folding that applies to it."""
    folding = [False]  # for each open group
    for match in _TOKEN.finditer(source):
        token, prefix = match[0], "(?i)" if folding[-1] else ""
        if match["quoted"]:
            for character in token[2:].removesuffix(r"\E"):
                yield (escaped := f"\\x{{{ord(character):x}}}"), prefix + escaped
        elif match["flags"]:
            on, _, off = token.partition("-")
            folds = (folding[-1] or "i" in on) and "i" not in off
            folding = [*folding, folds] if token.endswith(":") else [*folding[:-1], folds]
            yield token, ""
        elif match["syntax"]:
            if token.startswith("("):
                folding.append(folding[-1])
            elif token == ")" and len(folding) > 1:
                folding.pop()
            yield token, ""
        else:
            yield token, prefix + token


def _has_unicode_class(source: str) -> bool:
    return "\\p" in source or "\\P" in source


def _compile(source: str) -> Any:
    import re2  # type: ignore[import-untyped, unused-ignore]

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(source, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(f"error parsing regexp: {reason}") from None


@functools.lru_cache(maxsize=512)
def compiled(source: str) -> Pattern:
    """Raises ValueError, with the reason."""
    if _has_unicode_class(source) and re.search(r"\{[0-9]", source):
        with contextlib.suppress(ValueError):  # the error below quotes the pattern as it was written
            return _UnicodePattern(source)
    return Pattern(source)


def matches(text: str, pattern: str) -> bool:
    return compiled(pattern).search(text)
