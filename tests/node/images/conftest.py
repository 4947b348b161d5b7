import pytest

from kubette.node.images.service import Images


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBETTE_IMAGES", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
async def images(folder):
    async with Images() as opened:
        yield opened
