import itertools

import pytest

import kubette
from tests.support.dumps import as_list


@pytest.fixture
def saved(tmp_path):
    """Writes objects, and lists of them, to a new file."""
    numbers = itertools.count()

    def save(*items):
        path = tmp_path / f"{next(numbers)}.json"
        path.write_text(as_list([each for item in items for each in (item if isinstance(item, list) else [item])]))
        return path

    return save


@pytest.fixture
def plan(saved):
    """Asks about these objects, as a dump that is declared whole unless `assume_complete=False`."""
    return lambda *items, **question: kubette.what_if(saved(*items), **{"assume_complete": True, **question})
