"""A container under gVisor, whose kernel lacks a part of what the shim and PID 1 use on Linux."""

import shutil
import signal

import pytest

from computer_host import Workspace
from computer_host.backends import ContainerBackend
from tests.backends.places import chosen
from tests.support import eventually, need, run

# It writes through a mapping, which raises no event, and then keeps the file open.
MAPS = r"""
open my $file, '+<', 'mapped' or die; $| = 1;
my ($mmap, $read) = `uname -m` =~ /x86/ ? (9, 0) : (222, 63);
my $address = syscall($mmap, 0, 4, 3, 1, fileno $file, 0);
pipe my $from, my $to;
while (<STDIN>) { syswrite $to, $_, 4; syscall($read, fileno $from, $address, 4); print }
"""


@pytest.fixture(params=chosen("podman"))
async def ws(request, tmp_path, podman, images):
    need(shutil.which("runsc"), "runsc")
    # Its own network stack is not under test, and nor are the machine's control groups.
    (runtime := tmp_path / "runsc").write_text(
        '#!/bin/sh\nexec runsc --ignore-cgroups --network=none "$@"\n'
    )
    runtime.chmod(0o755)
    backend = ContainerBackend(
        images.users,
        engine="podman",
        memory="256m",
        keep_home=True,
        run_args=[f"--runtime={runtime}"],
    )
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as workspace:
        yield workspace
        assert await workspace.check() == []


async def test_the_shim_runs(ws):
    await ws.fs.write_text("d/in", "one\n")
    assert "gVisor" in await run(ws, "dmesg")
    await run(ws, "cp d/in out; ln out link; mkdir e; mv d e/; ln -s out soft")
    assert await ws.fs.read_text("link") == await ws.fs.read_text("e/d/in") == "one\n"

    await ws.fs.write_text("out", "two\n")
    await ws.fs.remove("e", recursive=True)
    await ws.fs.write_text("e", "a file now\n")
    result = await ws.exec("cat link soft e")
    assert (result.stdout, result.skipped) == ("two\ntwo\na file now\n", ())

    reader = await ws.spawn("exec 3<out; echo open; read; cat - out <&3")
    await anext(reader.events())
    await ws.fs.write_text("out", "three\n")
    await ws.sync()
    await reader.write("\n")
    assert (await reader.wait()).stdout == "open\ntwo\nthree\n"

    await ws.fs.write_text("mapped", "----")
    mapper = await ws.spawn(["perl", "-e", MAPS])
    events = mapper.events()
    for word in "abcd", "efgh":
        await mapper.write(f"{word}\n")
        await anext(events)
        await ws.sync()
        assert await ws.fs.read_text("mapped") == word
    await mapper.kill(signal.SIGTERM)
    assert (await mapper.wait()).exit_code == 128 + signal.SIGTERM

    busy = await ws.spawn("for ((i = 0; ; i++)); do echo $i >>log; [ -e stop ] && break; done")
    await eventually(lambda: ws.fs.exists("log"))
    for _ in range(3):
        await ws.sync()
    await ws.fs.write_text("stop", "")
    assert (await busy.wait()).exit_code == 0
    numbers = list(map(int, (await ws.fs.read_text("log")).split()))
    assert numbers == list(range(len(numbers)))

    assert (await ws.exec("sleep 60 & sleep 60", timeout=0.2)).status == "timed_out"
    assert await run(ws, "kill -TERM 1; kill -HUP 1; sleep .1; cat /proc/1/comm") == "computerd\n"
    hog = await ws.exec(["perl", "-e", "$held = 'x' x (400 << 20); sleep 60"], timeout=50)
    assert "out of memory (the limit is 256 MiB)" in hog.stderr
    await run(ws, "echo export EDITOR=ed >~/.profile")
    assert await run(ws, "echo $EDITOR") == "ed\n"
    terminal = await ws.spawn("tty", pty=True)
    assert (await terminal.wait()).stdout.startswith("/dev/pts/")
