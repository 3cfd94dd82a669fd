"""What a system costs, against the same root on native disk. The root is a bare Debian.

Native commands run in that root under bubblewrap. Packages come from this machine's mirror, and are
downloaded before anything is timed.
"""

import os
import shlex
import shutil
import statistics
import unittest.mock

from benchmarks.harness import measure_parts, native, run, tidied, timed, workspace
from computer_host import Workspace
from scripts.test_images import debian_root
from tests.system import apt, images, registries

INSTALL = (
    "DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends"
    " -o Dir::Cache::archives=/mnt postgresql gcc libc6-dev python3"
)
_IMPORTS = "argparse, asyncio, decimal, email.message, http.server, json, sqlite3, unittest"
_SOURCE = "".join(f"#include <{name}.h>\\n" for name in ("stdio", "stdlib", "pthread", "unistd"))
_GCC = f"printf '{_SOURCE}int main() {{ puts(\"\"); }}' | gcc -O2 -xc - -o /tmp/a && /tmp/a"
PROGRAMS = {
    "Python": f"python3 -c 'import {_IMPORTS}'",
    "gcc": _GCC,
    "gcc 30 times": f"for i in {{1..30}}; do {_GCC}; done",
    "`true` 50 times": "for i in {1..50}; do /bin/true; done",
}


async def importing(folder, table, rounds):
    async def untar(source, into):
        await native(f"tar -xf {source} && sync -f .", into)

    async def install(source, into):
        await create(into / "ws.db", source)

    root = debian_root()
    for row, source in {"import a root": root, "import a root with gzip": f"{root}.gz"}.items():
        table.targets[row] = "1.5"
        for number in range(rounds):
            took = {}
            for way in _in_turn(number, untar, install):
                (into := folder / "into").mkdir()
                os.sync()
                took[way] = await timed(way(source, into))
                shutil.rmtree(into)
            table.add(row, "native", took[untar] * 1000, " ms")
            table.add(row, "ours", took[install] / took[untar])


async def installing(folder, table, rounds):
    """Each side is timed until its work is on the disk."""

    async def natively():
        root = await unpacked(folder / "base.tar", folder / "root")
        os.sync()
        return await timed(in_root(root, f"{INSTALL} && sync -f /", debs))

    async def ours():
        await create(path := folder / f"{number}.db", folder / "base.tar")
        async with workspace(path, "fuse", writable_binds={debs: "/mnt"}) as ws:
            await ws.ready()
            os.sync()
            return await timed(run(ws, INSTALL))

    debs = await download(folder)
    table.targets[row := "`apt install` of PostgreSQL, gcc and Python"] = "1.5"
    for number in range(rounds):
        took = {way: await way() for way in _in_turn(number, natively, ours)}
        table.add(row, "native", took[natively] * 1000, " ms")
        table.add(row, "ours", took[ours] / took[natively])


async def programs(folder, table, rounds):
    await in_root(folder / "root", INSTALL, await download(folder))
    await native("tar -C root -cf full.tar .", folder)
    await compare_programs(folder, table, rounds)


async def compare_programs(folder, table, rounds):
    """Timed inside the command, so that neither side pays for starting it."""

    async def first_and_warm(start, line):
        line = f"from=$EPOCHREALTIME; ({line}) >/dev/null || exit; echo $from $EPOCHREALTIME"
        spans = [(await start(line)).split() for _ in range(4)]
        first, *warm = (float(end) - float(begin) for begin, end in spans)
        return first, statistics.median(warm)

    await create(path := folder / "programs.db", folder / "full.tar")
    for name, line in PROGRAMS.items():
        for number in range(rounds + 1):
            _, base = await first_and_warm(lambda each: in_root(folder / "root", each), line)
            await tidied()
            async with workspace(path, "fuse") as ws:
                await ws.ready()
                first, warm = await first_and_warm(lambda each, ws=ws: run(ws, each), line)
            rows = {"first, with a trail": (first, "1.8"), "warm": (warm, "1.2")}
            for state, (took, target) in (rows if number else {"first ever": (first, "")}).items():
                table.targets[row := f"{name}, {state}"] = "" if "true" in name else target
                table.add(row, "native", base * 1000, " ms")
                table.add(row, "ours", took / base)


async def starting(folder, table, rounds):
    async def start(name):
        await tidied()
        ws = workspace(folder / name, "fuse")
        took = await timed(ws.open(), run(ws, "true"))
        await ws.close()
        return took

    await create(folder / "system.db", debian_root())
    table.targets[row := "a sandbox's start, against one with no system"] = "1.25"
    for number in range(3 * rounds + 1):
        took = {name: await start(name) for name in _in_turn(number, "plain.db", "system.db")}
        if number:
            table.add(row, "native", took["plain.db"] * 1000, " ms")
            table.add(row, "ours", took["system.db"] / took["plain.db"])


async def second(folder, table, rounds):
    with (
        registries.Registry(folder / "registry") as registry,
        registries.Server(lambda request: registries.relayed(request, registry)) as front,
        unittest.mock.patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache")),
    ):
        registry.push("debian:12", image := images.debian(debian_root()))
        for row in "the first workspace from an image", "a second workspace from it":
            front.requests.clear()
            await create(folder / f"{row}.db", f"{front.host}/debian:12")
            blobs = [each.path.partition("/blobs/")[2] for each in front.requests]
            size = sum(len(image.blobs[name]) for name in blobs if name)
            table.add(row, "ours", size / (1 << 20), " MiB downloaded")
        table.targets[row] = "0"


async def create(path, source):
    async with Workspace(path, backends=[]) as ws:
        await ws.install_system(source)


async def download(folder):
    """Leaves a root that has apt's index, as `root` and `base.tar`. Gives the packages' folder."""
    (debs := folder / "debs").joinpath("partial").mkdir(parents=True)
    root = await unpacked(debian_root(), folder / "root")
    await in_root(root, f"{apt.use(apt.mirror()[0], 'bookworm main')} && {INSTALL} -d", debs)
    await native("tar -C root -cf base.tar .", folder)
    return debs


async def unpacked(archive, root):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    await native(f"tar --numeric-owner -xf {archive}", root)
    return root


async def in_root(root, line, debs=None):
    command = f"bwrap --bind {root} / --proc /proc --dev /dev --unshare-pid"
    command += " --setenv PATH /usr/sbin:/usr/bin"
    if debs:
        command += f" --bind {debs} /mnt"
        command += "".join(
            f" --ro-bind /etc/{name} /etc/{name}" for name in ("hosts", "resolv.conf")
        )
    return await native(f"{command} bash -c {shlex.quote(line)}", "/")


def _in_turn(number, *ways):
    return ways[:: 1 if number % 2 else -1]


async def main(rounds, only):
    parts = [importing, installing, programs, starting, second]
    table = await measure_parts("A system", parts, rounds, only)
    table.digits = 2
    return [table]
