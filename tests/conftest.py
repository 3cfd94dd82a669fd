import gc
import signal
import zlib

import pytest

from computer_host import Workspace
from tests import internals

# A shell starts background jobs with SIGINT ignored, and every child would inherit that, so the
# tests that press Ctrl-C would wait for ever. A handler, unlike ignoring, is not inherited.
signal.signal(signal.SIGINT, signal.default_int_handler)

MOUNTS = ("fuse", "shim")
FILESYSTEM_TESTS = ("core", "faults", "posix")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Above the filesystem, `make test` runs each test on one projection, chosen by its name."""
    runs = {mount: [] for mount in MOUNTS}
    for item in items:
        mount = item.callspec.params.get("mount") if hasattr(item, "callspec") else None
        if mount in runs and item.path.parent.name not in FILESYSTEM_TESTS:
            runs[mount].append(item)
    on_both = set.intersection(*({item.function for item in each} for each in runs.values()))
    for turn, mount in enumerate(MOUNTS):
        for item in runs[mount]:
            if item.function in on_both and zlib.crc32(item.originalname.encode()) % 2 == turn:
                item.add_marker("long")


def pytest_collection_finish():
    gc.freeze()  # With every agent framework imported, a full collection would take a second.


@pytest.fixture(autouse=True, scope="session")
def state_folder(tmp_path_factory):
    """Keeps the tests' signing key out of the developer's own state folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_kept_trees(tmp_path_factory):
    """What a large shim sandbox leaves for the next would outlast the tests."""
    yield
    internals.erase_kept_trees(tmp_path_factory.getbasetemp())


@pytest.fixture(params=MOUNTS)
def mount(request):
    """Each projection in turn."""
    return request.param


@pytest.fixture
def listings(monkeypatch):
    """The requests for listings that this process's workspaces have answered."""
    from computer_host._sync.feed import Feed

    requests, read = [], Feed.read

    def noting(self, db, *, request=None, answer=None):
        requests.extend([request] if request else [])
        return read(self, db, request=request, answer=answer)

    monkeypatch.setattr(Feed, "read", noting)
    return requests


@pytest.fixture
async def files(tmp_path):
    """A workspace with no backend, checked when the test ends."""
    async with Workspace(tmp_path / "files.db", backends=[]) as workspace:
        yield workspace
        assert await workspace.check() == []


@pytest.fixture
async def ws(request, tmp_path, mount):
    """A workspace with a real sandbox, on each projection, checked when the test ends."""
    from computer_host.backends import SandboxBackend

    backend = SandboxBackend(mount=mount)
    if "listings" in request.fixturenames or request.node.get_closest_marker("in_process"):
        internals.in_process(backend)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as workspace:
        yield workspace
        await workspace.sync()
        assert await workspace.check() == []


@pytest.fixture(scope="session")
def debian_tar():
    """The path of a tar of a bare Debian root."""
    from tests.system.images import debian_root

    return debian_root()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """A real registry on loopback, which asks for no login."""
    from tests.system.registries import Registry

    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="session")
def pushed_debian(registry, debian_tar):
    from tests.system.images import debian

    return registry.push("debian:12", debian(debian_tar))


@pytest.fixture
def debian_image(pushed_debian, registry, monkeypatch):
    """That root's reference in the registry. Its layer is downloaded once in a session."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(registry.folder / "cache"))
    return pushed_debian
