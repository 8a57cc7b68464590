import pytest

from fl.data import catalog


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """Outside `tmp_path`, which tests import."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEDMAST_DATA", str(folder))
    return folder


@pytest.fixture
def small(monkeypatch):
    """Lets a few images stand for a built-in data set."""

    def shrink(name, facts):
        monkeypatch.setitem(catalog.BUILT_IN, name, catalog.BuiltIn("", "images", facts))

    return shrink
