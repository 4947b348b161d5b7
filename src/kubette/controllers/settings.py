"""What controllers are told from outside."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    pass
