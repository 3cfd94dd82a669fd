import pytest

from computer_host import Workspace
from tests.faults.daemons import Standalone, remote
from tests.faults.proxy import Proxy


@pytest.fixture
def settings():
    """The daemon's, for a test to override with `parametrize`."""
    return {}


@pytest.fixture
async def daemon(mount, settings):
    async with Standalone(mount, **settings) as started:
        yield started


@pytest.fixture
async def proxy(daemon):
    async with Proxy(daemon.socket) as started:
        yield started


@pytest.fixture
async def far(tmp_path, proxy):
    """A workspace whose daemon is behind the proxy, checked when the test ends."""
    async with Workspace(tmp_path / "far.db", backends=[remote(proxy.url)]) as workspace:
        await workspace.ready()
        yield workspace
        proxy.reset()
        assert await workspace.check() == []
