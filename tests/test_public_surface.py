"""What was released keeps working: no line may leave `public_surface.txt`."""

from tests.support.surface import recorded, surface


def test_every_released_name_argument_flag_and_report_key_is_still_there():
    present = set(surface())
    assert [line for line in recorded() if line not in present] == []


def test_nothing_becomes_public_by_accident():
    known = set(recorded())
    assert [line for line in surface() if line not in known] == [], "if meant, run python -m tests.support.surface"
