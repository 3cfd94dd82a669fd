"""Running commands: their input, output and end."""

import errno
import random

from ... import limits
from ... import messages as m
from ..host import SIGKILL, Host
from ..verdict import require, same

_SIGTERM = 15


async def output(host: Host) -> None:
    """stdout and stderr arrive apart and byte for byte, then the exit code"""
    run = await host.start(r"printf 'out\0\377'; printf 'err\r\n' >&2; exit 42")
    exited = await host.exited(run)
    same((run.stdout, run.stderr), (b"out\0\xff", b"err\r\n"), "the output")
    same((exited.status, exited.exit_code), ("completed", 42), "the status and exit code")
    same(run.started and run.started.revision, host.position[0], "the revision that it began at")


async def arguments(host: Host) -> None:
    """argv and env reach the program untouched by any shell"""
    words = [b"$HOME", b"a b", b"", b"*", b"\xff\n"]
    got = await host.shell("", argv=[b"printf", b"<%s>", *words])
    same(got, b"".join(b"<%s>" % word for word in words), "the arguments")
    got = await host.shell('printf %s "$VALUE"', env={b"VALUE": b"a=b\n\xfe"})
    same(got, b"a=b\n\xfe", "the variable")


async def directory(host: Host) -> None:
    """cwd is taken from the mount point, and one that is missing gives Failed with ENOENT"""
    host.tree.mkdir("never/listed")
    await host.connect()
    root = host.welcome.mount_point.encode()
    same(await host.shell("pwd -P", cwd=b"never/listed"), root + b"/never/listed\n", "the cwd")
    same(await host.shell("pwd -P"), root + b"\n", "the default")
    same(await host.shell("pwd -P", cwd=b"/"), b"/\n", "an absolute cwd")
    run = await host.finish(await host.start("true", cwd=b"missing"))
    same(run.failed and run.failed.errno, errno.ENOENT, "Failed's errno")


async def no_program(host: Host) -> None:
    """a program that is missing exits with 127, and one that cannot be run with 126"""
    host.tree.write("plain", b"text")
    for program, code in ((b"no-such-program-anywhere", 127), (b"./plain", 126)):
        run = await host.start(argv=[program])
        same((await host.exited(run)).exit_code, code, f"the exit code of {program!r}")
        require(program in run.stderr, "stderr does not name the program")


async def secrecy(host: Host) -> None:
    """a command cannot read the secret from its own environment or its parent's"""
    seen = await host.shell("env; cat /proc/$PPID/environ /proc/$PPID/cmdline || true")
    require(b"PATH=" in seen, "the command has no PATH")
    require(host.target.secret.encode() not in seen, "the command saw the secret")


async def no_input(host: Host) -> None:
    """without stdin, a command reads the end of its input at once"""
    same(await host.shell("cat; echo ended"), b"ended\n", "the output")


async def repeated_input(host: Host) -> None:
    """Input that is sent again is delivered once"""
    run = await host.start("cat", stdin=True)
    pieces = [(0, b"abc", False), (0, b"abc", False), (1, b"bcde", False), (5, b"f", True)]
    await host.wire.send(*(m.Input(run.id, *piece) for piece in pieces))
    await host.exited(run)
    same(run.stdout, b"abcdef", "what the command read")


async def large_input(host: Host) -> None:
    """input is credited as it is read, so more than a window's worth gets through"""
    data = random.Random(3).randbytes(limits.STREAM_WINDOW * 3 // 2)
    run = await host.start("cat", stdin=True)
    sent = 0

    def has_room() -> bool:
        return sent - run.input_used < limits.STREAM_WINDOW

    while piece := data[sent : sent + limits.MAX_STREAM_DATA]:
        await host.until(has_room, "a Credit")
        await host.wire.send(m.Input(run.id, sent, piece, False))
        sent += len(piece)
    await host.wire.send(m.Input(run.id, sent, b"", True))
    await host.exited(run)
    same(run.stdout, data, "what came back")


async def window(host: Host) -> None:
    """output stops at the window until it is credited, and none is dropped"""
    size = 2 * limits.STREAM_WINDOW
    run = await host.start(f"head -c {size} /dev/zero")
    run.credits = False
    await host.until(lambda: run.received >= limits.STREAM_WINDOW // 2, "output")
    await host.quietly_for(0.3)
    run.credits, run.credited = True, run.received
    await host.wire.send(m.Credit(run.id, run.credited))
    await host.exited(run)
    same(len(run.stdout), size, "the size of the output")


async def timeout(host: Host) -> None:
    """a command that outlasts its timeout is ended, and what it wrote is stored"""
    run = await host.start("echo kept > file; echo wrote; sleep 1000", timeout=0.5)
    same((await host.exited(run)).status, "timed_out", "the status")
    if run.stdout:  # On a slow machine it may not have got that far.
        same(host.tree.read("file"), b"kept\n", "the content")


async def signal(host: Host) -> None:
    """Signal reaches the command, whose exit code is then 128 plus its number"""
    for number in (_SIGTERM, SIGKILL):
        run = await host.ready("echo ready; exec sleep 1000")
        await host.wire.send(m.Signal(run.id, number))
        exited = await host.exited(run)
        same((exited.status, exited.exit_code), ("killed", 128 + number), "the status and code")


async def background_child(host: Host) -> None:
    """a command ends when its process does, though a child still holds its pipes"""
    child = int(await host.shell("sleep 1000 & echo $!"))
    await host.shell(f"kill {child}")


async def terminal(host: Host) -> None:
    """a command with a terminal has its size, and is told of a Resize"""
    script = "stty size >&2; read line; stty size"
    run = await host.start(script, stdin=True, terminal=m.Terminal(24, 80))
    await host.said(run, b"24 80\r\n")
    await host.wire.send(m.Resize(run.id, m.Terminal(50, 132)), m.Input(run.id, 0, b"\n", False))
    await host.said(run, b"50 132\r\n")
    await host.exited(run)


async def concurrent(host: Host) -> None:
    """commands run side by side"""
    waiting = await host.ready("echo ready; read line; cat file")
    await host.shell("echo passed > file")
    await host.go_on(waiting)
    same(waiting.stdout, b"ready\npassed\n", "the output")


async def at_most_once(host: Host) -> None:
    """a Start that is sent again gives the first run's result, and runs nothing"""
    script = "echo ran >> count; cat count"
    for _ in range(2):
        same(await host.shell(script, id=host.workspace), b"ran\n", "the output")
    same(host.tree.read("count"), b"ran\n", "the record of runs")


async def attach(host: Host) -> None:
    """Attach replays output from its offset, and gives Failed with ESRCH for an unknown id"""
    first = await host.finish(await host.start("printf 0123456789; exit 3"))
    again = await host.attach(first.id, 4)
    same(((await host.exited(again)).exit_code, again.stdout), (3, b"456789"), "the replay")
    await host.wire.send(m.Signal("unknown", SIGKILL), m.Input("unknown", 0, b"x", True))
    unknown = await host.finish(await host.attach("unknown", 0))
    same(unknown.failed and unknown.failed.errno, errno.ESRCH, "Failed's errno")
