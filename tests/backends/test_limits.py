"""The sandbox's limits, with a control group and as on a machine that gives none."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

from computer_host import BackendError, Workspace
from computer_host._exec import limits
from computer_host._exec.limits import Limits
from computer_host.backends import SandboxBackend
from computer_host.backends._sandbox import cgroups
from tests import internals
from tests.faults.daemons import sandbox_pid
from tests.support import need, run, until_none

REAL_ROOT = cgroups.ROOT
HOG = "python3 -c 'import time; x = bytearray({} << 20); time.sleep({})'"


@pytest.fixture(params=["a control group", "none"])
def machine(request, monkeypatch, tmp_path):
    if request.param == "none":
        monkeypatch.setattr(cgroups, "ROOT", str(tmp_path / "absent"))
    else:
        with_group()


def with_group():
    group = cgroups.ControlGroup(Limits(1 << 30, 1, 64))
    group.remove()
    need(len(group.controllers) == 3, "the right to create control groups")


@contextlib.asynccontextmanager
async def limited(tmp_path, **options):
    backend = SandboxBackend(**options)
    if cgroups.ROOT != REAL_ROOT:  # Only this process believes that.
        internals.in_process(backend)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        bystander = await ws.spawn("read; echo still here >note")
        yield ws
        await bystander.write("\n")
        assert (await bystander.wait()).exit_code == 0
        assert await run(ws, "cat note") == "still here\n"


async def test_memory(tmp_path, machine, mount):
    async with limited(tmp_path, mount=mount, memory="256m") as ws:
        await run(ws, HOG.format(150, 0.3))
        # A fork's shared pages count once, and files' pages not at all.
        await run(
            ws, "python3 -c 'import os, time; x = bytearray(150 << 20); os.fork(); time.sleep(.5)'"
        )
        spawning = (
            "import subprocess as s; x = bytearray(150 << 20); [s.run('true') for _ in x[:900]]"
        )
        await run(ws, ["python3", "-c", spawning])
        await run(ws, "head -c 400M /dev/zero >/tmp/large; cat /tmp/large >/dev/null")
        many = f"for i in $(seq 12); do {HOG.format(30, 60)} & done; wait"
        for command in HOG.format(600, 60), many:
            result = await ws.exec(f"echo kept >before; {command}", timeout=50)
            assert (result.status, result.exit_code) == ("killed", 137)
            assert "stopped: out of memory (the limit is 256 MiB)" in result.stderr
        assert await ws.fs.read_text("before") == "kept\n"
        await run(ws, f"(sleep .2; exec -a hog {HOG.format(600, 60)}) &>/dev/null &")
        await run(ws, "sleep 1")
        await until_none(ws, "hog")


async def test_with_no_options_a_runaway_is_stopped_and_told_why(tmp_path, machine, monkeypatch):
    """On a host that says it has 512 MiB and 2,000 process ids."""
    monkeypatch.setattr(
        limits, "_numbers", lambda *paths: [2000 if "pid" in paths[0] else 512 << 20]
    )
    for name in "default_memory", "default_processes":
        monkeypatch.setattr(limits, name, getattr(limits, name).__wrapped__)
    async with limited(tmp_path, id="own") as ws:
        for command, why in [
            (HOG.format(600, 60), "out of memory (the limit is 256 MiB)"),
            ("while :; do sleep 60 & done", "too many processes and threads (the limit is 500)"),
        ]:
            result = await ws.exec(command, timeout=60)
            assert (result.status, why in result.stderr) == ("killed", True), result
    async with limited(tmp_path, id="own", memory="none", processes=None) as ws:
        await run(ws, f"for i in $(seq 520); do sleep 60 & done; {HOG.format(300, 0.5)}")


async def test_the_defaults_are_sized_from_this_host(tmp_path):
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory, processes = limits.default_memory(), limits.default_processes()
    assert memory <= total // 2 and 1000 < processes < 1 << 20
    async with Workspace(tmp_path / "ws.db") as ws:
        await ws.ready()
        flags = [f"--memory={limits.spelled(memory)}", f"--processes={processes}"]
        assert internals.machine(ws).flags == flags


async def test_node_and_the_jvm_live_with_a_limit_on_memory(tmp_path, machine):
    async with limited(tmp_path, memory="256m") as ws:
        need(shutil.which("node"), "node")
        assert await run(ws, "node -p 'new WebAssembly.Memory({initial: 1}) && 42'") == "42\n"
        if shutil.which("java"):
            await run(ws, "java -version")


async def test_processes(tmp_path, mount):
    with_group()
    async with limited(tmp_path, mount=mount, processes=48) as ws:
        await run(ws, "for i in $(seq 30); do sleep .3 & done; wait")
        for command in "for i in $(seq 80); do sleep 60 & done; wait", "f() { f | f & wait; }; f":
            result = await ws.exec(command, timeout=60)
            assert result.status == "killed" and "(the limit is 48)" in result.stderr
        assert int(await run(ws, "sleep .5; ls -d /proc/[0-9]* | wc -l")) < 10


async def test_processors(tmp_path):
    with_group()
    async with limited(tmp_path, cpus=0.5) as ws:
        groups = Path(f"/proc/{sandbox_pid(ws)}/cgroup").read_text().split()
        group = next(
            each for each in groups if re.search(r"(:cpu\b.*|^0:):.*/(computerd|run)-", each)
        )
        folder = Path(cgroups.ROOT, *group.split(":")[1:2], group.split(":")[2].lstrip("/"))
        await run(ws, "timeout 1 sh -c 'while :; do :; done'; true")
        throttled = dict(map(str.split, (folder / "cpu.stat").read_text().splitlines()))
        quota = next(
            each for each in (folder / "cpu.cfs_quota_us", folder / "cpu.max") if each.exists()
        )
        assert quota.read_text().split()[0] == "50000" and int(throttled["nr_periods"])
    assert not folder.exists()


async def test_scratch_disk(tmp_path, mount):
    async with limited(tmp_path, mount=mount, disk="64m") as ws:
        await run(ws, "head -c 40M /dev/zero >/tmp/fits; head -c 100M /dev/zero >tree; sleep .3")
        chatty = await ws.spawn(
            "while ! test -e stop; do head -c 9M /dev/zero >/dev/null; sleep .01; done"
        )
        fill = "for i in $(seq 400); do head -c 2M /dev/zero; sleep .01; done"
        for place in ">~/more", ">/dev/shm/more", ">&3":
            result = await ws.exec(f"exec 3>/tmp/x; rm /tmp/x; {fill} {place}", timeout=60)
            assert result.status == "killed" and "scratch disk is 64 MiB" in result.stderr, place
            await run(ws, "sleep .3; rm -f ~/more /dev/shm/more; sleep .3")
        await ws.fs.write_text("stop", "")
        assert (await chatty.wait()).exit_code == 0


async def test_a_limit_that_cannot_be_enforced_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", str(tmp_path / "absent"))
    for name, value in {"cpus": 0.5, **({"processes": 64} if os.getuid() == 0 else {})}.items():
        backend = SandboxBackend(id="own", **{name: value})
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            with pytest.raises(BackendError, match=f"{name}= needs a control group"):
                await ws.exec("touch ran")
    with pytest.raises(ValueError, match="disk must be"):
        SandboxBackend(disk="lots")


async def test_an_ordinary_user_with_no_control_group_gets_the_kernels_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", str(tmp_path / "absent"))
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    async with limited(tmp_path, processes=48) as ws:
        assert await run(ws, "ulimit -Hu") == f"{48 + cgroups.SPARE_PROCESSES}\n"


def test_systemd_is_believed_only_for_what_its_scope_has(tmp_path, monkeypatch):
    """A stand-in for systemd-run, on a machine that delegates memory and processes only."""
    (tmp_path / "cgroup.controllers").touch()
    script = '#!/bin/sh\ncase "$*" in *OOM*) exit 1; esac; echo memory pids'
    (tmp_path / "systemd-run").write_text(script)
    (tmp_path / "systemd-run").chmod(0o755)
    monkeypatch.setattr(cgroups, "ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    group = cgroups.ControlGroup(Limits(1 << 30, 1.5, 64))
    assert group.controllers == {"memory", "pids"}
    assert {"--scope", "--property=CPUQuota=150%", "--property=TasksMax=224"} < set(group.wrapper)
