"""For tests of the race finder."""

import pytest

from kubette.testing import RaceFound, explore


def failure_of(test, **options):
    with pytest.raises(RaceFound) as found:
        explore(**options)(test)()
    return found.value
