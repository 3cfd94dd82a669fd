"""Gives commands the variables that their home's profile exports, as logging in would.

The profile runs before each command, in a shell of its own. So it may print, read, fail or exit,
and only its variables reach the command. It is not cached, as it may read any other file.
"""

import contextlib
import os
import shlex
import signal
import tempfile
from collections.abc import Callable, Mapping
from functools import partial

import trio

from computer_protocol.messages import Account

from ..config import Config
from ..processes import Family
from .spawn import Launch, Spawner

PATIENCE = 5.0

_PROFILES = (b".bash_profile", b".bash_login", b".profile")  # bash reads the first that exists.
# The trap is set again in case the profile has set its own.
_REPORT = b"trap 'command -p env -0 >&9' EXIT"
_SCRIPT = b'exec 9>&1 >/dev/null; %s; . "$0"; %s' % (_REPORT, _REPORT)
_THE_SHELLS_OWN = (b"_", b"SHLVL", b"OLDPWD", b"PWD")
_LONGEST = 2 << 20  # The kernel would start no program with more.


class Login:
    def __init__(self, config: Config, spawner: Spawner) -> None:
        # This is the image's, or that of whoever started the daemon, with their keys in it.
        inherited = config.command_env.get(b"HOME")
        self._foreign_home = None if inherited == os.fsencode(config.home) else inherited
        # A system's other users get none, as with `docker exec`.
        self._only_home = os.fsencode(config.home) if config.system else None
        self._cache_dir = config.cache_dir
        self._spawner = spawner
        self._stuck: tuple[bytes, int] | None = None  # The profile that last ran out of time.

    async def environment(
        self,
        home: bytes,
        env: Mapping[bytes, bytes],
        cwd: bytes,
        account: Account | None,
        adopt: Callable[[int], None],
    ) -> Mapping[bytes, bytes]:
        """`adopt` gets the shell's id. Raises TimeoutError, with the path, if it does not end."""
        if home == self._foreign_home or home != env.get(b"HOME"):
            return env
        if self._only_home not in (None, home):
            return env
        # In a thread, since the home may be on a mount that this loop serves.
        if not (profile := await self._spawner.look(partial(_find_profile, home))):
            return env
        if profile != self._stuck:
            try:
                exported = await self._run(profile[0], env, cwd, account, adopt)
            except OSError:  # The command will meet the same, and report it.
                return env
            if exported is not None:
                return exported | {b"PWD": cwd} if exported else env
        self._stuck = profile
        raise TimeoutError(os.fsdecode(profile[0]))

    async def _run(
        self,
        profile: bytes,
        env: Mapping[bytes, bytes],
        cwd: bytes,
        account: Account | None,
        adopt: Callable[[int], None],
    ) -> dict[bytes, bytes] | None:
        """Empty if the shell did not report, as after an `exec`. None if it did not end."""
        exited = trio.Event()
        # A file, as a pipe would be held open by whatever the profile leaves running.
        with tempfile.TemporaryFile(dir=self._cache_dir) as report, open(os.devnull, "r+b") as null:
            stdio = null.fileno(), report.fileno(), null.fileno()
            launch = Launch([b"bash", b"-c", _SCRIPT, profile], cwd, env, stdio, account)
            adopt(pid := await self._spawner.spawn(launch, lambda _: exited.set()))
            with trio.move_on_after(PATIENCE):
                await exited.wait()
            if not exited.is_set():
                Family(pid).signal(signal.SIGKILL)
                return None
            rows = os.pread(report.fileno(), _LONGEST, 0).split(b"\0")[:-1]
        pairs = (row.partition(b"=") for row in rows)
        return {name: value for name, _, value in pairs if name not in _THE_SHELLS_OWN}


def _find_profile(home: bytes) -> tuple[bytes, int] | None:
    """Its path, and when it was changed."""
    for name in _PROFILES:
        with contextlib.suppress(OSError):
            return (path := os.path.join(home, name)), os.stat(path).st_mtime_ns
    return None


def keep_path_at_login(config: Config) -> None:
    """An image's /etc/profile sets a PATH of its own, without what the image's ENV has added."""
    path, home = os.fsdecode(config.command_env[b"PATH"]), shlex.quote(config.home)
    lines = f"PATH={shlex.quote(path)}", f'[ "$HOME" != {home} ] || PATH=$HOME/.local/bin:$PATH'
    with contextlib.suppress(OSError), open("/etc/profile.d/00-computerd.sh", "wb") as script:
        script.write(os.fsencode("\n".join([*lines, ""])))
