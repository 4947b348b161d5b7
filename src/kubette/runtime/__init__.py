"""Time, chance and tasks, injected so that a run can be settled, advanced and replayed."""

from kubette.runtime.activity import Activity, Signal
from kubette.runtime.chance import new_uid, random_suffix
from kubette.runtime.clock import Clock, Timer, TimerKind
from kubette.runtime.scope import NotSettled, Runtime

__all__ = ["Activity", "Clock", "NotSettled", "Runtime", "Signal", "Timer", "TimerKind", "new_uid", "random_suffix"]
