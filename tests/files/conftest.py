import pytest
import worlds

from jaxbench.scripts import isolation, view


@pytest.fixture
def small_copies(monkeypatch):
    """Lower the limits of a copy, so that small files stand for huge ones."""
    monkeypatch.setattr(view, "MOST_COPIED_BYTES", worlds.LARGE_FILE / 2)
    monkeypatch.setattr(view, "MOST_COPIED_FILES", worlds.LARGE_FOLDER - 20)


@pytest.fixture(params=isolation.WAYS)
def way(request, monkeypatch, small_copies):
    """Run the test with each way of keeping runs apart."""
    monkeypatch.setenv("JAXBENCH_ISOLATION", request.param)
    return request.param
