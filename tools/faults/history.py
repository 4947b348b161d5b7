"""What the clients saw, and whether one correct cluster could have shown it.

Clients append unique tokens to lists, called registers. An append is not idempotent and a register holds its own past,
so its last state gives the true order of its writes, and no search for a linearization is needed.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Outcome = Literal["acknowledged", "refused", "unknown"]


class State(NamedTuple):
    register: str
    tokens: tuple[str, ...] = ()  # none if the register does not exist
    revision: int = 0


@dataclass
class Operation:
    """An append of `token`, or without one a read. If it was acknowledged, `state` is the answer."""

    token: str | None
    began: float
    ended: float
    outcome: Outcome
    state: State


@dataclass
class Watch:
    """A list, and the events after it, over however many connections and servers."""

    revision: int
    listed: list[State]
    events: list[State] = field(default_factory=list)


class Placement(NamedTuple):
    pod: str
    node: str
    by_binding: bool  # an acknowledged binding, as opposed to a sighting


@dataclass
class History:
    operations: list[Operation] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)

    def counts(self) -> dict[str, int]:
        writes = Counter(each.outcome for each in self.operations if each.token)
        return {
            **{f"{outcome} writes": writes[outcome] for outcome in ("acknowledged", "refused", "unknown")},
            "reads": sum(not each.token and each.outcome == "acknowledged" for each in self.operations),
            "watch events": sum(len(watch.events) for watch in self.watches),
            "watches from a list": len(self.watches),
            "pods bound": len({each.pod for each in self.placements}),
        }


def violations(history: History, final: Mapping[str, State]) -> list[str]:
    """`final` has every register, read once all the clients had stopped."""
    answered = [each for each in history.operations if each.outcome == "acknowledged"]
    seen = [each.state for each in answered]
    seen += [state for watch in history.watches for state in (*watch.listed, *watch.events)]
    commits = sorted({state for state in (*seen, *final.values()) if state.tokens}, key=lambda state: state.revision)
    return [
        *_check_writes(history.operations, final),
        *_check_states(commits, final),
        *_check_real_time(answered, history.operations),
        *(problem for watch in history.watches for problem in _check_watch(watch, commits)),
        *_check_placements(history.placements),
    ]


def _check_writes(operations: list[Operation], final: Mapping[str, State]) -> Iterator[str]:
    stored = Counter(token for state in final.values() for token in state.tokens)
    for each in filter(lambda each: each.token, operations):
        times = stored.pop(each.token, 0)
        if times > 1:
            yield f"applied twice: {each.token}"
        elif each.outcome == "acknowledged" and not times:
            yield f"lost write: {each.token}"
        elif each.outcome == "refused" and times:
            yield f"refused but applied: {each.token}"
    yield from (f"never written: {token}" for token in stored)


def _check_states(commits: list[State], final: Mapping[str, State]) -> Iterator[str]:
    for state in commits:
        if final.get(state.register, State("")).tokens[: len(state.tokens)] != state.tokens:
            yield f"undone state: {state.register} at revision {state.revision}"
    for earlier, later in itertools.pairwise(commits):
        if earlier.revision == later.revision:
            yield f"revision used twice: {later.revision}"


def _check_real_time(answered: list[Operation], operations: list[Operation]) -> Iterator[str]:
    """An operation must reflect all that had ended before it began, and nothing that began after it ended."""
    sent_at = {each.token: each.began for each in operations}
    ended = sorted(answered, key=lambda each: each.ended, reverse=True)
    lengths: Counter[str] = Counter()
    revision = 0
    for each in sorted(answered, key=lambda each: each.began):
        while ended and ended[-1].ended < each.began:
            past = ended.pop().state
            lengths[past.register] = max(lengths[past.register], len(past.tokens))
            revision = max(revision, past.revision)
        state = each.state
        if len(state.tokens) < lengths[state.register]:
            yield f"stale read: {state.register} at revision {state.revision}"
        if each.token and state.revision <= revision:
            yield f"write out of order: {each.token} has revision {state.revision}, after {revision}"
        if state.tokens and sent_at.get(state.tokens[-1], 0) > each.ended:
            yield f"read from the future: {state.tokens[-1]}"


def _check_watch(watch: Watch, commits: list[State]) -> Iterator[str]:
    lengths = Counter({state.register: len(state.tokens) for state in watch.listed})
    revision = watch.revision
    for event in watch.events:
        if event.revision <= revision:
            yield f"watch out of order: revision {event.revision} after {revision}"
        elif len(event.tokens) != lengths[event.register] + 1:
            yield f"gap in a watch: {event.register} before revision {event.revision}"
        lengths[event.register], revision = len(event.tokens), max(revision, event.revision)
    for state in commits[: bisect.bisect_right(commits, revision, key=lambda state: state.revision)]:
        if len(state.tokens) > lengths[state.register]:
            yield f"gap in a watch: revision {state.revision} never came"


def _check_placements(placements: list[Placement]) -> Iterator[str]:
    by_pod = defaultdict(list)
    for placement in placements:
        by_pod[placement.pod].append(placement)
    for pod, own in by_pod.items():
        if len({each.node for each in own}) > 1 or sum(each.by_binding for each in own) > 1:
            yield f"bound twice: {pod}"
