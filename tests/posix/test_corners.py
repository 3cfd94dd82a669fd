"""As root and as other users, the mount answers as native disk does."""

import json
import sys
from pathlib import Path

from tests.posix.root import served_by_root
from tests.support import run

PROBES = Path(__file__).with_name("probes.py")


async def test_the_corners_of_posix(tmp_path, mount):
    (native := tmp_path / "native").mkdir()
    async with served_by_root(tmp_path, mount) as ws:
        shown = (await run(ws, "pwd")).strip()
        expected = json.loads(await run(ws, [sys.executable, PROBES, native], timeout=60))
        found = json.loads(await run(ws, [sys.executable, PROBES, shown], timeout=60))
    assert found == expected
