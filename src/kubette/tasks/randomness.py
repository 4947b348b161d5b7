"""Identifiers drawn from a seeded stream. Credentials never come from here."""

from random import Random

# No vowels and no digits that look like them, so that a suffix spells no word.
SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_RANDOM_BITS, _VERSION_AND_VARIANT = ~(0xF000_C000 << 48), 0x4000_8000 << 48


def new_uid(random: Random) -> str:
    """A version 4 UUID."""
    digits = (random.getrandbits(128) & _RANDOM_BITS | _VERSION_AND_VARIANT).to_bytes(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def random_suffix(random: Random) -> str:
    return "".join(random.choices(SUFFIX_ALPHABET, k=5))
