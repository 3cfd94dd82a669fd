import contextlib
import gc

import httpx
import pytest

from computer_host import Workspace
from computer_host.console import serve
from tests.scripted_model import ScriptedModel


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    for name in "OPENAI_BASE_URL", "OPENAI_MODEL", "OPENAI_API_KEY":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model(monkeypatch, no_model):
    with ScriptedModel() as scripted:
        for name, value in scripted.env.items():
            monkeypatch.setenv(name, value)
        yield scripted


@pytest.fixture
async def workspace(tmp_path):
    """With the default sandbox, which starts only if a test runs a command."""
    async with Workspace(tmp_path / "agent.db") as ws:
        yield ws


@pytest.fixture
async def url(workspace, caplog):
    gc.collect()  # A future that an earlier test abandoned logs its error when it is collected.
    async with serve(workspace) as address:
        yield address
    assert [r.getMessage() for r in caplog.get_records("call") if r.levelname == "ERROR"] == []


@pytest.fixture
async def stranger(url):
    """A client with no token."""
    async with _client(url) as client:
        yield client


@pytest.fixture
async def api(url):
    async with _client(url) as client:
        client.headers["Authorization"] = f"Bearer {httpx.URL(url).params['token']}"
        yield client


def _client(url):
    base_url = url.partition("/?")[0]
    client = httpx.AsyncClient(base_url=base_url, timeout=60, trust_env=False, verify=False)
    return contextlib.aclosing(client)
