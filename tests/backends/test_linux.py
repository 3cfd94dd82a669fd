"""The sandbox as a small Linux machine: its files, its name, its size and its login profile."""

import contextlib
import os
import re
import shutil
import uuid
from pathlib import Path

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend, processors
from computer_host.backends._sandbox import cgroups
from computerd.exec.capacity import choose
from tests import internals
from tests.backends.machines import WITHOUT_CAPABILITIES, wrap_bubblewrap
from tests.backends.sizes import COUNTS, NAMES, megabytes
from tests.support import eventually, need, run

HOLDS_40_MB = """
public class G { public static void main(String[] arguments) throws Exception {
    var kept = new byte[400][];
    for (int i = 0; i < 20000; i++) kept[i % 400] = new byte[100000];
    var runtime = Runtime.getRuntime();
    System.out.println(runtime.availableProcessors() + " " + (runtime.maxMemory() >> 20));
    System.out.println(java.net.InetAddress.getLocalHost().getCanonicalHostName());
} }
"""


def sandbox(tmp_path, **options):
    return Workspace(tmp_path / "ws.db", backends=[SandboxBackend(**options)])


async def test_it_has_what_programs_expect(tmp_path, mount):
    async with sandbox(tmp_path, mount=mount) as ws:
        serve = "import socket; socket.socket(socket.AF_UNIX).bind('/var/run/app.sock')"
        await run(ws, ["python", "-c", serve])
        await run(ws, "test -S /run/app.sock && touch /var/lock/a /dev/shm/a /var/log/a /var/lib/a")
        modes = await run(ws, "stat -c '%a %U' $XDG_RUNTIME_DIR /run/lock /tmp")
        assert modes == "700 agent\n1777 agent\n1777 agent\n"
        assert await run(ws, ["printenv", "SHELL", "LOGNAME"]) == "/bin/bash\nagent\n"
        paths = await run(ws, "echo $PATH; bash -lc 'echo $PATH'; sh -lc 'echo $PATH'")
        assert len(set(paths.splitlines())) == 1
        await run(ws, "cmp /etc/mtab /proc/mounts && grep ^ID= /etc/os-release && df / /workspace")
        assert re.search(rf"^CPU\(s\): +{os.cpu_count()}$", await run(ws, "lscpu"), re.MULTILINE)
        await run(ws, "ps aux && top -bn1 && vmstat && uptime && script -qec tty /dev/null")
        assert (await ws.exec("touch /sys/a || echo >/proc/meminfo")).exit_code == 1
        # The default limit is half of the host's memory.
        total = int(await run(ws, "cat /sys/fs/cgroup/memory.max"))
        assert megabytes(await run(ws, "free -m"))[0] == total >> 20
        assert total <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


@pytest.mark.parametrize("network", [False, True])
async def test_it_has_a_name_and_nothing_that_identifies_the_host(tmp_path, network):
    async with sandbox(tmp_path, network=network) as ws:
        assert await run(ws, f"{NAMES}; cat /etc/hostname") == "computer\n" * 4
        name = "import socket; print(socket.getfqdn(), socket.getfqdn('127.0.0.1'))"
        assert await run(ws, ["python", "-c", name]) == "computer localhost\n"
        assert (Path("/etc/hosts").read_text() in await run(ws, "cat /etc/hosts")) == network

        for path in "/etc/machine-id", "/proc/sys/kernel/random/boot_id":
            own = uuid.UUID((await run(ws, ["cat", path])).strip())
            assert not os.path.exists(path) or own.hex not in Path(path).read_text().replace(
                "-", ""
            )
        assert "@" not in await run(ws, "cat /proc/version")
        private = (
            "cat /proc/{cmdline,keys,partitions,diskstats,timer_list}; ls -A /proc/fs /sys/block"
        )
        assert (await ws.exec(private)).stdout.split() == ["/proc/fs:", "/sys/block:"]
        assert await run(ws, "ls /sys/class/* /sys/devices") == (
            "/sys/class/net:\nlo\n\n/sys/class/power_supply:\n\n/sys/devices:\nsystem\n"
        )
        assert set((await run(ws, "cut -d: -f3 /proc/self/cgroup")).split()) == {"/"}


@pytest.mark.parametrize("has_rights", [True, False])
async def test_programs_see_the_limits(tmp_path, monkeypatch, has_rights):
    """With no rights, there is no control group, and the daemon has no capabilities."""
    need(shutil.which("java") and shutil.which("node"), "java and node")
    backend = SandboxBackend(cpus=1, memory="256m")
    if not has_rights:
        monkeypatch.setattr(cgroups, "ROOT", str(tmp_path / "absent"))
        wrap_bubblewrap(tmp_path, monkeypatch, WITHOUT_CAPABILITIES)
        internals.in_process(backend)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        assert await run(ws, COUNTS) == "1\n" * 3
        assert re.search(r"^CPU\(s\): +1$", await run(ws, "lscpu"), re.MULTILINE)
        await run(ws, "cd /sys/devices/system/cpu; test $(cat cpu*/topology/core_id | wc -l) = 1")
        counts = "import os; print(os.cpu_count(), len(os.sched_getaffinity(0)))"
        assert await run(ws, ["python", "-c", counts]) == "1 1\n"
        sizes = "[os.availableParallelism(), os.totalmem(), v8.getHeapStatistics().heap_size_limit]"
        count, total, heap = map(int, (await run(ws, ["node", "-p", f"{sizes}.join(' ')"])).split())
        assert (count, total) == (1, 256 << 20) and heap < 320 << 20
        assert await run(ws, "cat /sys/fs/cgroup/cpu.max") == "100000 100000\n"
        await ws.fs.write_text("G.java", HOLDS_40_MB)
        count, heap, name = (await run(ws, "java G.java")).split()
        assert (count, name) == ("1", "computer") and 100 < int(heap) <= 128
        if not has_rights:
            assert await run(ws, f"taskset -c 0-{os.cpu_count()} nproc") == "1\n"

        async def in_use(least, most):
            total, used = megabytes(await run(ws, "free -m"))
            return total == 256 and least <= used < most

        hog = await ws.spawn(["python", "-c", "held = b'x' * (100 << 20); input()"])
        await eventually(lambda: in_use(100, 130))
        await hog.write("\n")
        await eventually(lambda: in_use(0, 30))


def test_machines_are_spread_over_the_processors(tmp_path, monkeypatch):
    monkeypatch.setattr(processors.spawning, "folder", lambda: str(tmp_path))
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    allowed = [0, 1, 2, 3, 8, 9]

    def start(held, count):
        return choose(allowed, count, processors.processor_settings(count, held)["places"])

    with contextlib.ExitStack() as held, contextlib.ExitStack() as brief:
        first, second, third = start(held, 1), start(brief, 2), start(held, 3)
        assert sorted(first + second + third) == allowed
        brief.close()
        assert start(held, 2) == second
        assert start(held, 50) == allowed
    assert choose(allowed, 2, [1, 7]) == [1, 2]


PROFILE = r"""
echo noise; echo more noise >&2; read line; cd /; sleep 600 &
export EDITOR=ed PATH=$HOME/bin:$PATH LINES_OF=$'one\ntwo' ASKED=$GIVEN
unset GEM_HOME
. ~/.more
set -e; false
export UNREACHED=1
"""


async def test_a_kept_profile_gives_later_commands_its_variables(tmp_path, mount):
    async with sandbox(tmp_path, mount=mount, keep_home=True) as ws:
        await run(ws, "cat >~/.profile; echo export MORE=1 >~/.more", stdin=PROFILE)
        await run(ws, "mkdir ~/bin; ln -s /usr/bin/printenv ~/bin/show")
    async with sandbox(tmp_path, mount=mount, keep_home=True) as ws:
        result = await ws.exec(["show", "EDITOR", "LINES_OF", "MORE", "PWD"])
        assert (result.stdout, result.stderr) == ("ed\none\ntwo\n1\n/workspace\n", "")
        assert await run(ws, "cat; echo $GEM_HOME$UNREACHED", stdin="input") == "input\n"
        given = {"EDITOR": "vi", "GIVEN": "yes"}
        assert await run(ws, "echo $EDITOR $ASKED", env=given) == "vi yes\n"
        await run(ws, "echo export MORE=2 >~/.more")
        assert await run(ws, "echo $MORE") == "2\n"
        for profile, expected in [
            ("export A=1; trap : EXIT", "1"),
            ("export A=2\nif then (", "2"),
            ("export A=3; exit 9", "3"),
            ("export A=4; exec true", ""),
        ]:
            await run(ws, "cat >~/.profile", stdin=profile)
            assert await run(ws, "echo $A $USER") == f"{expected} agent\n".lstrip()


async def test_a_profile_that_hangs_holds_up_one_command(tmp_path):
    async with sandbox(tmp_path) as ws:
        await run(ws, "echo 'echo ran >>/tmp/runs; sleep 600' >~/.profile")
        for _ in range(2):
            result = await ws.exec("cat /tmp/runs")
            assert result.stdout == "ran\n" and "/.profile: it took over 5 s" in result.stderr
        await ws.exec("echo export A=1 >~/.profile")
        assert await run(ws, "echo $A; pgrep sleep || true") == "1\n"
