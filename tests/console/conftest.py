import gc
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from computer_host import Workspace
from computer_host.console import serve
from tests.console.clients import anonymous, authorized
from tests.scripted_model import ScriptedModel
from tests.support import need

expect.set_options(timeout=30_000)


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
    async with anonymous(url) as client:
        yield client


@pytest.fixture
async def api(url):
    async with authorized(url) as client:
        yield client


@pytest.fixture
async def page(url):
    """Chromium, which must meet no script error, load nothing foreign, and run no user's text."""
    need(shutil.which("chromium"), "chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = await browser.new_context(viewport={"width": 1280, "height": 800})
        page = await context.new_page()
        problems, origin = [], "http://127.0.0.1:"
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda m: "Content Security" in m.text and problems.append(m.text))
        page.on("request", lambda r: r.url.startswith(origin) or problems.append(r.url))
        yield page
        assert await page.evaluate("[window.ran, localStorage.ran]") == [None, None]
        await browser.close()
        assert problems == []
