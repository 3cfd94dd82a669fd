"""Runs a workload with a known result, with a fault at a seeded random point of every round.

    python -m tests.faults.soak --faults 2000

It runs in namespaces of its own, where the host's disk and the cache's are small.
"""

import argparse
import asyncio
import contextlib
import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import count, cycle
from pathlib import Path
from random import Random

from computer_protocol.chunking import hash_of
from tests.faults import daemons
from tests.faults.busy import FOLDER, PROGRAMS, Busy
from tests.faults.host import CallError, Host, content
from tests.faults.proxy import Proxy
from tests.faults.workload import Step, listing, seed_script

_DISKS = {"host": 128 << 20, "cache": 48 << 20}
_STALL_TIMEOUT = 2.0
_LONGEST_FULL = 5.0
_HANG = 100

# How often each fault comes, and what a caller may be told. Anything else must succeed.
FAULTS = {
    "cut": (4, ()),
    "cut_mid_frame": (6, ()),
    "cut_before_answer": (4, ()),
    "outage": (2, ()),
    "stall": (1, ()),
    "delay": (2, ()),
    "kill_host": (2, ("killed",)),
    "kill_daemon": (2, ("lost", "SyncError")),
    "stop_daemon": (1, ("lost", "killed", "failed", "BackendError", "SyncError")),
    "kill_sandbox": (1, ("lost", "SyncError")),
    "fill_host": (2, ("StoreFullError", "NoRoomError", "SyncError", "failed")),
    "fill_cache": (2, ("failed",)),
    "corrupt": (1, ()),
}
_KILLERS = {"remote": ("kill_daemon",), "sandbox": ("kill_host", "kill_sandbox")}
_ENDINGS = ("kill_daemon", "stop_daemon", "kill_sandbox")  # A busy program always meets these.


class Soak:
    def __init__(self, folder, mount, random, host, daemon, proxy):
        self.folder, self.mount, self.random = folder, mount, random
        self.host, self.daemon, self.proxy = host, daemon, proxy
        self.tree, self.snapshot = {}, None
        self.told = Counter()
        self.busy_rounds = Counter()
        self._numbers = count(1)
        self._programs = cycle(PROGRAMS)
        self._counts = {}  # What each busy program last stored.
        self._usual_time = 0.2

    async def begin(self):
        for backend in ("remote", "sandbox"):
            await self.host.call("exec", "remote", seed_script(backend))
        self.tree = await self.host.call("tree")

    async def round(self, fault):
        random, host = self.random, self.host
        backends = ["remote"]
        if fault == "kill_sandbox" or random.random() < 0.25:
            await host.call("exec", "sandbox", "true")
            self._sandbox = await host.call("sandbox_pid")
            backends.append("sandbox")
        steps = [Step(next(self._numbers), backend) for backend in backends]
        self._remote = steps[0].number
        history = random.choice([None] * 4 + ["snapshot", "restore", "collect", "branch"])
        busy = None
        if fault in _ENDINGS or random.random() < 0.15:
            busy = await self._start_busy("remote" if fault.endswith("_daemon") else backends[-1])
            history = None if history == "restore" else history  # That would be a second writer.
        elif history == "restore":
            self._counts = {}
        if fault.startswith("fill_") and random.random() < 0.6:  # Filling can outlast the work.
            await self._add_ballast(fault.removeprefix("fill_"))
        pause, began = random.random() * self._usual_time, time.monotonic()
        self._work = asyncio.create_task(self._do(history, steps, Random(random.random())))
        await asyncio.sleep(pause)
        await getattr(self, fault)()
        troubles = await self._work
        if fault in ("cut", "cut_mid_frame"):
            self._usual_time += (min(2, time.monotonic() - began) - self._usual_time) / 4
        self.proxy.reset()
        self.told.update(troubles)
        assert set(troubles) <= set(FAULTS[fault][1]), (troubles, [s.detail for s in steps])

        if busy:
            await busy.stop()
        stored = await self._settle()
        if busy:
            await self._judge_busy(busy, fault, history)
        if history == "restore" and troubles and stored == self.snapshot:
            self.tree = dict(self.snapshot)
        if history == "branch":
            self._judge_merge(stored)
        for step in steps:
            survived, durable = fault not in _KILLERS[step.backend], self.mount == "fuse"
            step.judge(
                self.tree, stored, self.daemon.outside, survived=survived, durable_fsync=durable
            )
        assert stored == self.tree, set(stored.items()) ^ set(self.tree.items())

    async def audit(self):
        """Every side shows the same tree, and the file is sound."""
        for backend in ("remote", "sandbox"):
            script = f"find . -name {FOLDER} -prune -o -type f ! -name partial -exec sha1sum {{}} +"
            assert listing((await self.host.call("exec", backend, script))["stdout"]) == self.tree
        await self.host.call("collect")
        assert not (problems := await self.host.call("problems")), problems

    async def _start_busy(self, backend):
        notes = self.daemon.outside / "busy"
        busy = Busy(next(self._programs), backend, self.random.random() < 0.3, notes)
        found = await busy.start(self.host)
        assert found == self._counts.get(busy.program, found), (busy, found, self._counts)
        return busy

    async def _judge_busy(self, busy, fault, history):
        # A mount may die a moment before the program that is using it.
        may_fail = fault.startswith("fill_") or fault in (*_ENDINGS, *_KILLERS[busy.backend])
        assert may_fail or not busy.errors, (busy, busy.errors)
        self._counts[busy.program] = await busy.judge(
            self.host,
            Random(self.random.random()),
            survived=fault not in _KILLERS[busy.backend],
            durable_fsync=self.mount == "fuse",
            past=0 if history == "collect" or fault == "corrupt" else 2,  # Those two collect.
        )
        self.busy_rounds[busy.program] += 1
        shutil.rmtree(busy.notes)

    async def _do(self, history, steps, random):
        """Returns what the caller was told went wrong."""
        jobs = []
        try:
            if history == "snapshot":
                self.snapshot = None
                await self.host.call("snapshot", "mark")
                self.snapshot = dict(self.tree)
            elif history == "restore" and self.snapshot:
                await self.host.call("restore", "mark")
                self.tree = dict(self.snapshot)
        except CallError as error:
            return [error.kind]
        if history == "collect":
            jobs.append(self.host.call("collect"))
        if history == "branch":
            jobs.append(self._merge_a_branch(f"try-{self._remote}"))
        jobs += [step.run(self.host, self.tree, Random(random.random())) for step in steps]
        troubles = []
        for outcome in await asyncio.gather(*jobs, return_exceptions=True):
            if isinstance(outcome, CallError):
                troubles.append(outcome.kind)
            elif outcome:
                raise outcome
        return troubles + [step.trouble for step in steps if step.trouble]

    async def _merge_a_branch(self, name):
        self._merged = False, hashlib.sha1(content(name, 70_000)).hexdigest()
        await self.host.call("merge_a_branch", name, "merged", name, 70_000)
        self._merged = True, self._merged[1]

    def _judge_merge(self, stored):
        """A merge that returned is stored. One that was cut short is all there, or not at all."""
        returned, digest = self._merged
        assert stored.get("merged") in (digest, *([] if returned else [self.tree.get("merged")]))
        self.tree.update({"merged": digest} if stored.get("merged") == digest else {})

    async def _settle(self):
        """With the fault fixed, everything must work again by itself."""
        assert (await self.host.call("exec", "remote", "true"))["exit_code"] == 0
        await self.daemon.until("commands", 0)
        try:
            assert await self.host.call("sync") == []
        except CallError:  # It may be the first to find that the sandbox has died.
            assert daemons.has_ended(self._sandbox)
        await self.host.call("finish_branches")
        stored = await self.host.call("tree")
        return {path: each for path, each in stored.items() if not path.endswith("/partial")}

    def _tamper(self, query, value):
        with contextlib.closing(sqlite3.connect(self.folder / "host/ws.db", timeout=60)) as db, db:
            db.execute(query, (value,))

    async def _for_a_while(self, most):
        await asyncio.wait([self._work], timeout=self.random.uniform(0.1, 1) * most)

    async def cut(self):
        self.proxy.cut()

    async def cut_mid_frame(self):
        for direction in (self.proxy.to_daemon, self.proxy.to_host):
            direction.cut_after(int(10 ** self.random.uniform(0, 5.5)))

    async def cut_before_answer(self):
        self.proxy.to_daemon.stall()
        await self._for_a_while(0.5)
        self.proxy.cut()
        self.proxy.reset()

    async def outage(self):
        self.proxy.cut(refuse=True)
        await self._for_a_while(0.7)
        self.proxy.reset()

    async def stall(self):
        self.random.choice([self.proxy, self.proxy.to_daemon, self.proxy.to_host]).stall()
        await self._for_a_while(2 * _STALL_TIMEOUT)
        self.proxy.reset()

    async def delay(self):
        self.proxy.delay = self.random.uniform(0.005, 0.06)
        await self._for_a_while(1)
        self.proxy.delay = 0

    async def kill_host(self):
        await self.host.kill()
        await asyncio.wait([self._work])
        # As if its short leases had run out, or they would hold back collection from now on.
        soon = time.time_ns() + 3600 * 10**9
        self._tamper("UPDATE leases SET expires_ns = 0 WHERE expires_ns < ?", soon)
        await self.host.start()
        # A command whose input died with the host waits for the rest, until somebody ends it.
        await self.host.call("exec", "remote", "true")
        try:
            await asyncio.wait_for(self.daemon.until("commands", 0), 2)
        except TimeoutError:
            await self.host.call("exec", "remote", f'kill -- -$(cat "$OUTSIDE/ran-{self._remote}")')

    async def kill_daemon(self):
        await self.daemon.stop()
        await self.daemon.start()

    async def stop_daemon(self):
        assert await self.daemon.stop(signal.SIGTERM) == 0
        await self.daemon.start()

    async def kill_sandbox(self):
        await daemons.kill(self._sandbox)

    async def fill_host(self):
        await self._fill("host")

    async def fill_cache(self):
        await self._fill("cache")

    async def _fill(self, disk):
        if not (ballast := self.folder / disk / "ballast").exists():
            await self._add_ballast(disk)
        await asyncio.wait([self._work], timeout=_LONGEST_FULL)
        ballast.unlink()

    async def _add_ballast(self, disk):
        ballast = self.folder / disk / "ballast"
        with open(ballast, "wb") as file, contextlib.suppress(OSError):
            status = os.statvfs(ballast)
            spare = self.random.choice([0, 100_000, 1_000_000])
            size = status.f_bavail * status.f_frsize - spare
            await asyncio.to_thread(os.posix_fallocate, file.fileno(), 0, size)

    async def corrupt(self):
        """A damaged chunk gives errors, never wrong bytes, and writing it again repairs it."""
        await asyncio.wait([self._work])
        host, seed, size = self.host, f"damaged {next(self._numbers)}", 9_000
        await host.call("write", "deep/er/damaged", seed, size)
        chunk = hash_of(content(seed, size))
        self._tamper("UPDATE chunks SET data = zeroblob(size) WHERE hash = ?", chunk)
        sound = (await host.call("exec", "remote", "sha1sum ./deep/er/damaged"))["stdout"]
        assert await host.call("problems")
        await host.call("write", "deep/er/fixed", seed, size)
        fixed = (await host.call("tree"))["deep/er/damaged"]
        assert listing(sound) in ({}, {"deep/er/damaged": fixed})
        after = await host.call("exec", "remote", "sha1sum ./deep/er/damaged; rm -r deep")
        assert listing(after["stdout"]) == {"deep/er/damaged": fixed}, after
        await host.call("collect")


async def soak(folder, mount, faults, seed):
    random = Random(f"{seed} {mount}")
    # Every kind once, and then by weight.
    plan = random.sample(list(FAULTS), len(FAULTS))
    plan += random.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()], k=faults)
    cache = {"COMPUTER_CACHE_DIR": folder / "cache", "COMPUTER_CACHE_MIB": 16}
    async with (
        daemons.Standalone(mount, also_writable=folder / "cache", **cache) as daemon,
        Proxy(daemon.socket) as proxy,
        Host(
            path=folder / "host/ws.db",
            mount=mount,
            url=proxy.url,
            outside=daemon.outside,
            stall_timeout=_STALL_TIMEOUT,
        ) as host,
    ):
        run = Soak(folder, mount, random, host, daemon, proxy)
        await run.begin()
        for number, fault in enumerate(plan[:faults], 1):
            try:
                async with asyncio.timeout(_HANG):
                    await run.round(fault)
                    if number % 25 == 0 or number == faults:
                        await run.audit()
                        print(f"{mount}: {number} faults", file=sys.stderr)
            except Exception as error:
                error.add_note(f"at fault {number}, {fault}, with --mount {mount} --seed {seed}")
                raise
        assert "Traceback" not in daemon.log
    print(f"{mount}: survived {dict(Counter(plan[:faults]))}; callers were told {dict(run.told)}")
    print(f"{mount}: rounds with a busy program: {dict(run.busy_rounds)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=2000, help="how many, in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mount", choices=["fuse", "shim"], help="by default, half on each")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return asyncio.run(soak(options.inside, options.mount, options.faults, options.seed))
    mounts = [options.mount] if options.mount else ["fuse", "shim"]
    with contextlib.ExitStack() as stack:
        runs = []
        for mount in mounts:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="soak-"))
            command = [sys.executable, "-m", "tests.faults.soak", "--inside", folder]
            command += ["--mount", mount, "--seed", str(options.seed)]
            command += ["--faults", str(-(-options.faults // len(mounts)))]
            isolated = daemons.nesting(folder, _DISKS, command)
            runs.append(stack.enter_context(subprocess.Popen(isolated, cwd=daemons.ROOT)))
        sys.exit(max(abs(run.wait()) for run in runs))


if __name__ == "__main__":
    main()
