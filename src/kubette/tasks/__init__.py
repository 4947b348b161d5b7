"""Time, randomness and tasks, injected so that a run can be settled, advanced and replayed."""

from kubette.tasks.activity import Activity, Signal
from kubette.tasks.clock import Clock, Timer, TimerKind
from kubette.tasks.randomness import new_uid, random_suffix
from kubette.tasks.scope import NotSettled, Scope, new_loop

__all__ = [
    "Activity",
    "Clock",
    "NotSettled",
    "Scope",
    "Signal",
    "Timer",
    "TimerKind",
    "new_loop",
    "new_uid",
    "random_suffix",
]
