"""What a system costs, against the same root on native disk. The root is a bare Debian."""

import os
import shutil

from benchmarks.harness import measure_parts, native, timed
from computer_host import Workspace
from scripts.test_images import debian_root


async def importing(folder, table, rounds):
    async def untar(source, into):
        await native(f"tar -xf {source} && sync -f .", into)

    async def install(source, into):
        async with Workspace(into / "ws.db", backends=[]) as ws:
            await ws.install_system(source)

    root = debian_root()
    for row, source in {"import a root": root, "import a root with gzip": f"{root}.gz"}.items():
        table.targets[row] = "1.5"
        for number in range(rounds):
            took = {}
            for way in [untar, install][:: 1 if number % 2 else -1]:
                (into := folder / "into").mkdir()
                os.sync()
                took[way] = await timed(way(source, into))
                shutil.rmtree(into)
            table.add(row, "native", took[untar] * 1000, " ms")
            table.add(row, "ours", took[install] / took[untar])


async def main(rounds, only):
    return [await measure_parts("A system", [importing], rounds, only)]
