"""What the suites share: a metered sandbox, timing, and tables of ratios."""

import asyncio
import contextlib
import os
import re
import statistics
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from computer_host import Workspace
from computer_host.backends import SandboxBackend

MOUNTS = ("fuse", "shim")
STDLIB = Path(sysconfig.get_path("stdlib"))
MIB = 1 << 20


def scratch():
    """A temporary directory on the disk that sandboxes use."""
    return tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ.get("TMPDIR", "/var/tmp"))


async def measure_parts(title, parts, rounds, only):
    """One table from the parts that `only` names, or all. Each gets a directory of its own."""
    table = Table(title)
    for part in parts:
        if not only or part.__name__ in only:
            with scratch() as folder:
                await part(Path(folder), table, rounds)
    return table


async def tidied():
    """Wait until the files of closed sandboxes, which go in the background, have gone."""

    def is_removing():
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):  # It has just ended.
                if re.match(rb"rm\0-rf\0.*/computerd-sandbox-", path.read_bytes()):
                    return True
        return False

    while is_removing():
        await asyncio.sleep(0.1)


def make_tree(top, files, per_directory=100):
    """Numbered directories of numbered files, each 1 KiB and unlike any other."""
    for number in range(files):
        directory, name = divmod(number, per_directory)
        if not name:
            os.makedirs(f"{top}/{directory}")
        with open(f"{top}/{directory}/{name}", "wb") as file:
            file.write(os.urandom(1024))


class Metered(SandboxBackend):
    """A sandbox that counts the bytes of its frames, and knows its daemon's process.

    For that it is a machine of its own, whose host side is in this process.
    """

    sent = 0

    async def _launch(self, spec, site):
        self.sandbox = daemon = await super()._launch(spec, site)
        connect = daemon.connect

        async def metered_connect():
            transport = await connect()
            send, recv = transport.send, transport.recv

            async def metered_send(frame):
                self.sent += len(frame)
                await send(frame)

            async def metered_recv():
                frame = await recv()
                self.sent += len(frame)
                return frame

            transport.send, transport.recv = metered_send, metered_recv
            return transport

        daemon.connect = metered_connect
        return daemon

    @property
    def pid(self):
        outer = self.sandbox.process.pid
        return int(Path(f"/proc/{outer}/task/{outer}/children").read_text().split()[0])


def workspace(path, mount, **options):
    return Workspace(path, backends=[SandboxBackend(mount=mount, **options)])


def metered(path, mount, **options):
    return Workspace(path, backends=[Metered(id="metered", mount=mount, **options)])


async def run(ws, command, **options):
    result = await ws.exec(command, timeout=1800, **options)
    if result.exit_code != 0 or result.skipped:
        raise RuntimeError(f"{command} failed: {result}")
    return result.stdout


async def native(command, cwd):
    """A command line, started as the sandbox starts one, with nothing in between."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        "bash", "-c", command, cwd=cwd, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe,
        env={"PATH": f"{sysconfig.get_path('scripts')}:/usr/bin:/bin", "LANG": "C.UTF-8"},
    )  # fmt: skip
    output, errors = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command} failed: {errors.decode()}")
    return output.decode(errors="replace")


async def timed(*steps):
    start = time.perf_counter()
    for step in steps:
        await step
    return time.perf_counter() - start


def peak_mib(pid="self"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # Linux's id for a process's CPU clock.


class Table:
    """Samples by row and column, printed as each cell's median and range."""

    def __init__(self, title, digits=1):
        self.title = title
        self.digits = digits
        self.cells = defaultdict(lambda: defaultdict(list))
        self.units = {}
        self.targets = {}

    def add(self, row, column, value, unit="x"):
        self.cells[row][column].append(value)
        self.units[row, column] = unit
        print(f"  {row}, {column}: {self._short(value)}{unit}", file=sys.stderr, flush=True)

    def median(self, row, column):
        return statistics.median(self.cells[row][column])

    def __str__(self):
        columns = list(dict.fromkeys(column for row in self.cells.values() for column in row))
        lines = [["Work", *columns, *(["Target"] if self.targets else [])]]
        lines.append(["---"] * len(lines[0]))
        for row in self.cells:
            target = [self.targets.get(row, "")] if self.targets else []
            lines.append([row, *(self._cell(row, column) for column in columns), *target])
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def _cell(self, row, column):
        samples = self.cells[row].get(column)
        if not samples:
            return ""
        unit = self.units[row, column].replace("x", "\N{MULTIPLICATION SIGN}")
        middle, low, high = map(
            self._short, (statistics.median(samples), min(samples), max(samples))
        )
        return f"{middle}{unit}" + (f" ({low}\N{EN DASH}{high})" if low != high else "")

    def _short(self, number):
        return format(
            number, ".0f" if number >= 10 else f".{self.digits}f" if number >= 0.1 else ".2g"
        )
