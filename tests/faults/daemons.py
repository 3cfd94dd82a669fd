"""Real daemons that a test can kill, each in namespaces of its own that end with it."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from computer_host.backends import RemoteBackend
from tests import internals
from tests.support import eventually

SECRET = "a-secret-for-tests"
ROOT = Path(__file__).parents[2]


def namespaces(folder, disks=None):
    """A bubblewrap command line: no network, and nothing writable but `folder`.

    `disks` maps folders in it to the size of a tmpfs to mount there.
    """
    command = ["bwrap", "--unshare-user", "--unshare-pid", "--unshare-net", "--die-with-parent"]
    command += ["--uid", "0", "--gid", "0", "--cap-add", "ALL", "--ro-bind", "/", "/"]
    command += ["--proc", "/proc", "--dev", "/dev", "--dev-bind-try", "/dev/fuse", "/dev/fuse"]
    command += ["--bind", folder, folder, "--setenv", "TMPDIR", folder]
    for name, size in (disks or {}).items():
        command += ["--size", size, "--tmpfs", Path(folder, name)]
    return [str(word) for word in command]


def nesting(folder, disks, command):
    """`command` in such namespaces, with the plain /proc that it needs to make sandboxes there."""
    return [*namespaces(folder, disks), "unshare", "--mount-proc", *command]


def stat_of(pid):
    """The fields of /proc/PID/stat from the state on, or none if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def child_of(parent):
    pids = filter(str.isdigit, os.listdir("/proc"))
    return next((int(pid) for pid in pids if stat_of(pid)[1:2] == [str(parent)]), None)


def has_ended(pid):
    """A zombie has not, while one of its threads is stuck."""
    fields = stat_of(pid)
    return not fields or (fields[0] == "Z" and fields[17] == "1")


def sandbox_pid(ws, backend=None):
    """The daemon of a workspace's running sandbox."""
    return child_of(internals.holder_pid(ws, backend))


async def kill(pid, number=signal.SIGKILL):
    """Signal a namespace's PID 1, which can end only once all else in there has."""
    os.kill(pid, number)
    await eventually(lambda: has_ended(pid))


def remote(url, *, id="remote", keep_home=False, ephemeral=(), **tuning):
    backend = RemoteBackend(url, secret=SECRET, id=id, keep_home=keep_home, ephemeral=ephemeral)
    internals.tune(backend, **tuning)
    return backend


class Standalone:
    """computerd as PID 1, on a unix socket. Use with `async with`.

    Commands find `self.outside`, a folder that is not synced, as $OUTSIDE. `wrapper` is a
    shell script to be PID 1 instead, which gets the daemon's command line as "$@".
    """

    def __init__(self, mount, *, disks=None, also_writable=None, wrapper=None, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="daemon-"))  # A socket's path must be short.
        self.socket = str(self.folder / "socket")
        self.outside = self.folder / "outside"
        self.outside.mkdir()
        self.process = None
        self._disks = disks
        self._binds = ["--bind", also_writable, also_writable] if also_writable else []
        self._wrapper = ["sh", "-c", wrapper, "-"] if wrapper else []
        self._env = {
            "PATH": os.environ["PATH"],
            "RPC_CLIENT_SECRET": SECRET,
            "FUSE_MOUNT": mount,
            "COMPUTER_SOCKET": self.socket,
            "COMPUTER_CACHE_DIR": str(self.folder / "cache"),
            "COMPUTER_VAR_OUTSIDE": str(self.outside),
            "MOUNT_POINT": str(self.folder / "disk/workspace"),
        } | {name: str(value) for name, value in settings.items()}

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        await self.stop()
        print(self.log)
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    async def start(self):
        """Start with an empty disk, as a new container does."""
        disks = {"disk": 1 << 30} | (self._disks or {})
        with open(self.folder / "log", "ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *namespaces(self.folder, disks),
                *(*self._binds, "--as-pid-1", *self._wrapper, sys.executable, "-m", "computerd"),
                env=self._env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        await eventually(self._is_up, 60)
        self.pid = child_of(self.process.pid)

    async def stop(self, number=signal.SIGKILL):
        """Signal the daemon, and return its exit code once nothing in its namespace is left."""
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        return await asyncio.wait_for(self.process.wait(), 30)

    async def get(self, path):
        reader, writer = await asyncio.open_unix_connection(self.socket)
        with contextlib.closing(writer):
            headers = f"Host: daemon\r\nAuthorization: Bearer {SECRET}\r\n"
            writer.write(f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode())
            return (await asyncio.wait_for(reader.read(), 30)).partition(b"\r\n\r\n")[2]

    async def info(self):
        return json.loads(await self.get("/info"))

    async def until(self, name, value):
        """Wait until /info gives this value."""

        async def reached():
            return (await self.info())[name] == value

        await eventually(reached)

    def tell(self, name):
        """Let a command past `wait_for(name)`."""
        (self.outside / name).touch()

    async def hear(self, name):
        """Wait for a command to make $OUTSIDE/name, and return what it holds."""
        await eventually((self.outside / name).exists)
        return (self.outside / name).read_text()

    async def _is_up(self):
        assert self.process.returncode is None, self.log
        with contextlib.suppress(OSError):
            return await self.get("/health") == b"ok\n"


def wait_for(name):
    """Shell that waits for `Standalone.tell`, which works while the link is down."""
    return f'until test -e "$OUTSIDE/{name}"; do sleep .01; done'
