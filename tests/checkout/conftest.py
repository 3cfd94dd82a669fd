import pytest

from tests.checkout.sides import Sides, use_own_git_settings


@pytest.fixture(autouse=True)
def git_settings(tmp_path, monkeypatch):
    """The user's global settings, which a test may add to."""
    return use_own_git_settings(tmp_path, monkeypatch)


@pytest.fixture
def sides(ws, tmp_path):
    return Sides(ws, tmp_path / "project")
