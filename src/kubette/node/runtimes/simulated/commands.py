"""Reads what a container's command would plainly do: how long it runs, how it ends and what it prints.

Only `sleep`, `tail -f`, `true`, `false`, `exit`, `echo` and an endless `while` are understood, alone or in a list
behind `sh -c`. Any other program is taken to do what a container with no script does. Reading stops at any other
syntax, so nothing is concluded from a branch that might not be taken.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kubette.api import types
from kubette.api.memo import by_identity_and_value
from kubette.node.kubelet.environment import expand

MAX_SCRIPT_CHARACTERS = 16 << 10
_SHELLS = ("sh", "bash", "ash", "dash", "zsh", "ksh")
_SUCCEED = ("true", ":", "trap", "cd")
_KEYWORDS = ("if", "for", "case", "while", "until", "function", "{", "!", "eval", "source", ".")
_ENDLESS_LOOPS = ("while true", "while :", "while /bin/true", "while [ 1 ]", "while [ true ]", "until false")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNKNOWN = "\0"  # in a word, for a part whose value cannot be told
_DURATION = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+|inf|infinity)([smhd]?)", re.IGNORECASE)
_VARIABLE = r"\$(?:\w+|\{[^}]*\}|\(\([^()]*\)\)|\([^()]*\)|[?$!#@*])|`[^`]*`"
_PART = re.compile(rf"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\.|{_VARIABLE}|[^\s;&|<>()'"\\`]""", re.DOTALL)
_IN_QUOTES = re.compile(rf'\\["\\$`]|{_VARIABLE}')
_TOKEN = re.compile(
    r"(?P<blank>[ \t\r]+|\\\n|#[^\n]*)|(?P<separator>&&|\|\||[;\n]|&(?!>))"
    r"|(?P<harmless>1?>&2|2>&1|2> */dev/null)|(?P<redirect>[0-9&]?>>?|\||<(?!<))"
    rf"|(?P<word>(?:{_PART.pattern})++)|(?P<other>.)",
    re.DOTALL,
)


class Outcome(NamedTuple):
    seconds: float  # that it sleeps in all
    exit_code: int
    output: Sequence[tuple[float, str]]  # each piece, after so many seconds


class _Command(NamedTuple):
    words: Sequence[str]
    separator: str = ";"  # after it
    redirects: Sequence[str] = ()


@by_identity_and_value
def outcome_of(container: types.Container, is_server: bool) -> Outcome:
    """In a server, a program that is not understood runs until it is stopped. Elsewhere it succeeds."""
    variables: dict[str, str] = {}
    for entry in container.get("env", ()):
        variables[entry["name"]] = _UNKNOWN if "valueFrom" in entry else expand(entry.get("value", ""), variables)
    words = [expand(word, variables) for word in (*container.get("command", ()), *container.get("args", ()))]
    return read_command(words, variables, is_server=is_server)


def read_command(words: Sequence[str], variables: Mapping[str, str], *, is_server: bool = False) -> Outcome:
    shell = _Shell(is_server)
    shell.run(_commands_of(words or [_UNKNOWN], dict(variables)))
    return Outcome(shell.seconds, shell.exit_code, shell.output)


class _Shell:
    def __init__(self, is_server: bool) -> None:
        self.seconds, self.exit_code = 0.0, 0
        self.output: list[tuple[float, str]] = []
        self._is_server = is_server
        self._exit_on_error = self._ended = False
        self._guessed = False  # whether the last exit code is only assumed
        self._background_until = 0.0

    def run(self, commands: Iterator[_Command | None]) -> None:
        """None stands for syntax that is not understood."""
        before = ";"
        for command in commands:
            if command is None or (before == "&&" and self._guessed and _name_of(command) in ("exit", "false")):
                self._give_up()
            elif not (before == "&&" and self.exit_code) and not (before == "||" and not self.exit_code):
                self._run_one(command)
                self._ended |= self._exit_on_error and self.exit_code != 0 and command.separator not in ("&&", "||")
            elif _name_of(command) in _KEYWORDS:
                self._give_up()  # where the skipped block ends is not known
            if command is None or self._ended or self.seconds == math.inf:
                return
            before = command.separator

    def _give_up(self) -> None:
        self._guess()
        self._ended = True

    def _guess(self) -> None:
        self.exit_code, self._guessed = 0, True
        if self._is_server:
            self.seconds = math.inf

    def _run_one(self, command: _Command) -> None:
        name, arguments = _name_of(command), command.words[1:]
        if name == "exec" and arguments:
            self._run_one(command._replace(words=arguments))
            self._ended = True
        elif command.separator == "&" and name not in _KEYWORDS:
            self._start_in_background(command)
        elif name == "exit":
            self._exit(arguments)
        elif name in _KEYWORDS:
            self._give_up()
        elif "|" in command.redirects or not self._run_plain(name, arguments, silent=bool(command.redirects)):
            self._guess()

    def _start_in_background(self, command: _Command) -> None:
        job = _Shell(self._is_server)
        job._run_one(command._replace(separator=";"))
        self._background_until, self.exit_code = max(self._background_until, self.seconds + job.seconds), 0

    def _exit(self, arguments: Sequence[str]) -> None:
        self._ended = True
        if arguments and re.fullmatch("[0-9]{1,9}", arguments[0]):
            self.exit_code = int(arguments[0]) % 256

    def _run_plain(self, name: str, arguments: Sequence[str], *, silent: bool) -> bool:
        """False if it is not understood."""
        if name == "sleep":
            matches = [match for word in arguments if (match := _DURATION.fullmatch(word))]
            if not arguments or len(matches) < len(arguments):
                return False
            self.seconds += sum(float(match[1]) * _UNITS[match[2].lower()] for match in matches)
        elif name == "tail" and any(re.fullmatch(r"-\w*[fF]\w*|--follow.*", word) for word in arguments):
            self.seconds = math.inf
        elif name == "wait":
            self.seconds = max(self.seconds, self._background_until)
        elif name == "echo":
            if not silent and _UNKNOWN not in (text := _echo(arguments)):
                self.output.append((self.seconds, text))
        elif name == "set":
            for word in arguments:
                if re.fullmatch("[-+][a-z]*e[a-z]*|errexit", word):
                    self._exit_on_error = not word.startswith("+")
        elif name not in (*_SUCCEED, "false"):
            return False
        self.exit_code, self._guessed = int(name == "false"), False
        return True


def _name_of(command: _Command) -> str:
    return command.words[0].rpartition("/")[2]


def _echo(arguments: Sequence[str]) -> str:
    has_flags = bool(arguments) and re.fullmatch("-[ne]+", arguments[0])
    flags, text = (arguments[0], " ".join(arguments[1:])) if has_flags else ("", " ".join(arguments))
    if "e" in flags:
        text = text.replace("\\n", "\n").replace("\\t", "\t")
    return text if "n" in flags else f"{text}\n"


def _commands_of(words: Sequence[str], variables: dict[str, str]) -> Iterator[_Command | None]:
    if len(words) > 1 and _name_of(_Command(words)) in ("busybox", "env"):
        words = words[1:]
    if _name_of(_Command(words)) not in _SHELLS:
        yield _Command(words)
        return
    options: list[str] = []
    for word in words[1:]:
        if word.startswith("-") or (options and options[-1].endswith("o")):
            options.append(word)
        elif any(re.fullmatch("-[a-z]*c[a-z]*", option) for option in options):
            yield _Command(["set", *options])
            yield from _with_loops(_parse(word, variables))
            return
        else:
            break
    yield None


def _with_loops(commands: Iterator[_Command | None]) -> Iterator[_Command | None]:
    """An endless loop becomes the first thing that it prints, and then an endless sleep."""
    for command in commands:
        text = " ".join(command.words) if command else ""
        if command and (text in _ENDLESS_LOOPS or re.fullmatch(r"while sleep [0-9.]+[smhd]?", text)):
            body = list(commands)
            if any(word in ("break", "exit", "exec") for each in body if each for word in each.words):
                yield None
                return
            first = next((each for each in body if each is None or list(each.words) != ["do"]), None)
            words = first.words[1:] if first and first.words[0] == "do" else first.words if first else ()
            if first and words[0] == "echo" and "sleep" not in text:
                yield first._replace(words=words, separator=";")
            yield _Command(["sleep", "infinity"])
        else:
            yield command


def _parse(script: str, variables: dict[str, str]) -> Iterator[_Command | None]:
    if len(script) > MAX_SCRIPT_CHARACTERS:
        yield None
        return
    words: list[str] = []
    redirects: list[str] = []
    for token in _TOKEN.finditer(f"{script}\n"):
        if token.lastgroup == "other":
            yield None
        elif token.lastgroup == "redirect":
            redirects.append(token[0])
        elif token.lastgroup == "word" and not redirects:
            words.append(_value_of(token[0], variables))
        elif token.lastgroup == "separator" and words:
            if len(words) == 1 and (assigned := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
                variables[assigned[1]] = _UNKNOWN  # the assignment may be one that is skipped
                words = ["true" if _UNKNOWN not in assigned[2] else _UNKNOWN]
            yield _Command(words, token[0], redirects)
            words, redirects = [], []


def _value_of(word: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        part = match[0]
        if len(part) == 1:
            return part
        if part[0] in "$`":
            return variables.get(part.strip("${}"), _UNKNOWN)
        if part[0] == '"':
            return _IN_QUOTES.sub(value, part[1:-1])
        return part[1:-1] if part[0] == "'" else part[1]

    return _PART.sub(value, word)
