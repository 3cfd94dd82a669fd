"""Owners are stored: a later daemon shows what native disk does, or leaves them as they are."""

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.posix.root import served_by_root
from tests.support import run

GIVE = """set -e; umask 0
as() { user=$1; shift; setpriv --reuid=$user --regid=$user --clear-groups sh -c "$*"; }
mkdir theirs shared open; echo a >theirs/a; ln theirs/a linked; ln -s nowhere link
chown -R 61001:61002 theirs; chmod 700 theirs; chmod 600 theirs/a; chown -h 61002 link
chgrp 61003 shared; chmod 2777 shared
as 61001 'touch open/a shared/a; mkdir open/d shared/d; ln -s a open/l'
for name in kept given written; do echo x >$name; chown 61001:61001 $name; chmod 6777 $name; done
chown 61002 given; as 61002 'echo y >>written'
"""
CHANGE = "chown 0:0 theirs; chown 61003 kept; chmod 4755 kept; chgrp -h 61001 link; rm open/a"
USE = "cat theirs/a; echo b >>theirs/a; touch theirs kept; chmod 640 linked; mv open opened"
LIST = r"find . -mindepth 1 -printf '%p %y %U:%G %m %n\n' | sort"


@pytest.mark.parametrize("later", ["fuse", "shim"])
async def test_owners_are_stored(tmp_path, mount, later):
    (native := tmp_path / "native").mkdir()
    async with served_by_root(tmp_path, mount) as ws:
        await run(ws, GIVE)
        given = await run(ws, f"cd {native}; {GIVE}{LIST}")
        await ws.snapshot("given")
    async with served_by_root(tmp_path, later) as ws:
        assert await run(ws, LIST) == given
        assert await run(ws, f"{CHANGE}; {LIST}") == await run(ws, f"cd {native}; {CHANGE}; {LIST}")
        await ws.restore("given")
        assert await run(ws, LIST) == given

    # A sandbox has one id. All is that user's there, and using it takes nothing from its owner.
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=later)]) as ws:
        assert await run(ws, "find . -printf '%U:%G\\n' | sort -u") == "1000:1000\n"
        await run(ws, f"{USE}; chown -R agent: opened; touch new shared/new")
    async with served_by_root(tmp_path, mount) as ws:
        (native := tmp_path / "native again").mkdir()
        script = f"cd '{native}'; {GIVE}{USE} >/dev/null; umask 22; touch new shared/new"
        await run(ws, script)
        assert await run(ws, LIST) == await run(ws, f"cd '{native}'; {LIST}")
