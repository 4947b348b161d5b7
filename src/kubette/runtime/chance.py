"""Identifiers drawn from a seeded stream. Credentials never come from here."""

from random import Random

# No vowels and no digits that look like them, so that a suffix spells no word.
SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def new_uid(random: Random) -> str:
    """A version 4 UUID."""
    digits = f"{random.getrandbits(128):032x}"
    variant = "89ab"[int(digits[16], 16) & 3]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


def random_suffix(random: Random, length: int = 5) -> str:
    return "".join(random.choices(SUFFIX_ALPHABET, k=length))
