"""A pause stops commands, and they cannot tell. These pause real processes, all of them ours."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest

from computerd.shim import pause, threads
from tests.support import need

x86_only = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it edits x86-64's registers")


@contextlib.contextmanager
def running(*argv, **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0} | options
    with subprocess.Popen(argv, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for pid in family(process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def python(program, *arguments):
    return running(sys.executable, "-IS", "-c", program, *arguments)


def family(pid):
    found = [pid]
    for each in found:
        found += map(int, threads.read_proc(f"/proc/{each}/task/{each}/children").split())
    return found


def state(pid):
    thread = threads.sample_thread(pid, pid)
    return thread.state if thread else None


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def pause_once(pid, work=lambda: None):
    """Stop every thread of a process and its descendants, and let them go."""

    def paused(stopper):
        stopper.stop(threads.sample(family(pid)), insist=False)
        work()
        return stopper.stopped

    return pause.while_paused(paused)


def is_free(pid):
    return not any(each.traced for each in threads.sample(family(pid)).values())


def pester(process):
    """Pause it again and again until it ends, and return its output."""
    pauses = 0
    while not select.select([process.stdout], [], [], 0.001)[0]:
        pauses += bool(pause_once(process.pid))
    assert pauses
    return process.stdout.readline()


def test_every_thread_is_still_and_then_goes_on(tmp_path):
    program = """import os, sys, threading
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
def write():
    while True: os.write(fd, b"x")
for _ in range(3): threading.Thread(target=write).start()
print(flush=True)"""
    (log := tmp_path / "log").touch()
    sizes = []

    def look():
        for _ in range(2):
            sizes.append(log.stat().st_size)
            time.sleep(0.05)

    with python(program, log) as process:
        process.stdout.readline()
        assert len(pause_once(process.pid, look)) == 4
        assert sizes[0] == sizes[1]
        until(lambda: log.stat().st_size > sizes[1])


def test_nothing_stays_stopped_if_the_work_fails():
    with running("cat") as process:
        with pytest.raises(ZeroDivisionError):
            pause_once(process.pid, lambda: 1 / 0)
        process.stdin.write(b"alive\n")
        assert process.stdout.readline() == b"alive\n"


def test_nothing_stays_stopped_if_the_daemon_is_killed():
    daemon = """import subprocess, sys, time
from computerd.shim import pause, threads
child = subprocess.Popen("cat")
def work(stopper):
    stopper.stop(threads.sample([child.pid]), False)
    print(child.pid, flush=True)
    time.sleep(600)
pause.while_paused(work)"""
    with running(sys.executable, "-c", daemon) as process:
        assert state(int(process.stdout.readline())) == b"t"
        process.kill()
        process.stdin.write(b"alive\n")
        assert process.stdout.readline() == b"alive\n"


def test_job_control_sees_nothing_and_a_stopped_job_stays_stopped():
    terminal, theirs = pty.openpty()
    seen = b""

    def type_and_expect(keys, expected):
        nonlocal seen
        os.write(terminal, keys)
        start = len(seen)
        while expected not in seen[start:]:
            assert select.select([terminal], [], [], 60)[0], seen
            seen += os.read(terminal, 4096)

    argv = ["setsid", "-cw", "bash", "--norc", "-i"]
    with running(*argv, stdin=theirs, stdout=theirs, stderr=theirs) as shell:
        type_and_expect(b"tr a-z A-Z\nready\n", b"READY")
        job = family(shell.pid)[-1]
        for _ in range(5):
            assert job in pause_once(shell.pid)
            until(lambda: is_free(shell.pid))
        type_and_expect(b"still mine\n", b"STILL MINE")
        assert b"Stopped" not in seen
        pause_once(shell.pid, lambda: os.write(terminal, b"\x1a"))  # Ctrl-Z, while it is paused.
        type_and_expect(b"", b"Stopped")
        pause_once(shell.pid)
        type_and_expect(b"echo $((6 * 7))\n", b"42")
        assert state(job) == b"T"
        type_and_expect(b"fg\nback\n", b"BACK")
    os.close(terminal)
    os.close(theirs)


def test_forks_signals_and_exit_codes_are_exact():
    program = """import os, signal
got = []
signal.signal(signal.SIGRTMIN, lambda *_: got.append(1))
for n in range(150):
    os.kill(os.getpid(), signal.SIGRTMIN)
    pid = os.posix_spawn("/bin/sh", ["sh", "-c", f"exit {n}"], {}) if n % 2 else os.fork()
    pid or os._exit(n)
    assert os.waitpid(pid, os.WUNTRACED | os.WCONTINUED) == (pid, n << 8)
print(len(got), flush=True)
input()"""
    with python(program) as process:
        assert pester(process) == b"150\n"


@x86_only
def test_a_call_that_a_signal_would_break_goes_on_waiting():
    program = """import ctypes, select
poll = select.epoll()
poll.register(0, select.EPOLLIN)
print(flush=True)
print(ctypes.CDLL(None).epoll_wait(poll.fileno(), bytes(64), 1, -1), flush=True)"""
    with python(program) as process:
        process.stdout.readline()
        until(lambda: state(process.pid) == b"S")
        assert pause_once(process.pid)
        until(lambda: is_free(process.pid) and state(process.pid) != b"R")
        process.stdin.write(b"\n")
        assert process.stdout.readline() == b"1\n"


@x86_only
def test_a_blocked_write_is_not_cut_short():
    program = "import os; print(os.write(1, bytes(range(256)) * 4096))"
    with python(program) as process:
        first = process.stdout.read(1)
        assert pause_once(process.pid)
        assert first + process.stdout.readall() == bytes(range(256)) * 4096 + b"1048576\n"


@x86_only
def test_reads_from_devices_are_not_cut_short():
    program = """import os
fd = os.open("/dev/urandom", os.O_RDONLY)
print({len(data) for _ in range(10) for data in (os.read(fd, 1 << 22), os.getrandom(1 << 22))})"""
    with python(program + "; os.sys.stdout.flush(); input()") as process:
        assert pester(process) == b"{4194304}\n"


def test_a_process_that_is_being_traced_is_left_to_its_tracer():
    need(os.path.exists("/usr/bin/strace"), "strace")
    with running("strace", "-o", "/dev/null", "cat") as process:
        process.stdin.write(b"one\n")
        assert process.stdout.readline() == b"one\n"
        assert pause_once(process.pid) == {process.pid}
        process.stdin.write(b"two\n")
        assert process.stdout.readline() == b"two\n"
