import os

import pytest

from tests.cli.conftest import computer  # noqa: F401


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, so that no test reads the developer's logins or fills their cache."""
    (folder := tmp_path / "home").mkdir()
    (folder / "run").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder / "run"))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    for name in "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE":
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def context(tmp_path, home):
    (made := tmp_path / "context").mkdir()
    return made
