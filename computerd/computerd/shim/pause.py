"""Holds commands' threads still for a moment, in a way that they do not notice.

It uses ptrace's seize and interrupt, which need no capability. SIGSTOP would be seen: a shell
reports its command as stopped and takes the terminal back, and the SIGCONT would also wake one that
the user had stopped. The cgroup freezer needs a control group of our own, which is rare.

Tracees belong to a thread, and the kernel lets them go when that thread ends. So each pause has a
thread of its own, and nothing stays stopped if the work fails or the daemon is killed.

Any stop disturbs the system call that a thread is in. Most start again by themselves, and
`syscalls` puts the rest right.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from . import ptrace, syscalls
from .threads import Thread, Threads, read_proc, sample_thread

_STOP_WAIT = 2.0
_FIRST_POLL, _LONGEST_POLL = 0.0001, 0.02

T = TypeVar("T")


class Stopper(Protocol):
    stopped: set[int]  # The threads that can change nothing until the pause ends.

    def stop(self, threads: Threads, insist: bool) -> None: ...


# A thread can have only one tracer, and the last pause may still be letting its threads go.
_one_at_a_time = threading.Lock()


def while_paused(work: Callable[[Stopper], T]) -> T:
    """Run `work` with the means to stop threads. They go on as soon as it returns."""
    result: Future[T] = Future()

    def run() -> None:
        with _one_at_a_time:
            pause = _Pause()
            try:
                result.set_result(work(pause))
            except BaseException as error:
                result.set_exception(error)
            pause.end()

    try:
        threading.Thread(target=run, name="pause", daemon=True).start()
    except RuntimeError:  # Commands have used up the container's processes.
        run()
    return result.result()


class _Pause:
    def __init__(self) -> None:
        self.stopped: set[int] = set()
        self._seized: dict[int, int] = {}  # The process of each thread.
        self._signalled: set[int] = set()

    def stop(self, threads: Threads, insist: bool) -> None:
        """Stop those that can be. With `insist`, use a signal where ptrace is refused."""
        waiting: Threads = {}
        for tid, thread in threads.items():
            if tid in self._seized or thread.state in b"TZX":
                continue
            if ptrace.seize(tid):
                self._seized[tid], waiting[tid] = thread.pid, thread
            elif insist and _may_signal(thread):
                with contextlib.suppress(OSError):
                    os.kill(thread.pid, signal.SIGSTOP)
                    self._signalled.add(thread.pid)
                    waiting[tid] = thread
        deadline, delay = time.monotonic() + _STOP_WAIT, _FIRST_POLL
        while waiting and time.monotonic() < deadline:
            time.sleep(delay)
            delay = min(2 * delay, _LONGEST_POLL / 10)
            for tid, thread in list(waiting.items()):
                if _is_still(thread.pid, tid):
                    self.stopped.add(tid)
                    del waiting[tid]

    def end(self) -> None:
        """Let every thread go. This lasts until the slowest has left the call that it was in."""
        for pid in self._signalled:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGCONT)
        unfinished: dict[int, syscalls.Remainder] = {}
        delay = _FIRST_POLL
        while self._seized:
            for tid, pid in list(self._seized.items()):
                try:
                    done = _release(tid, unfinished)
                except ProcessLookupError:  # It has yet to stop, or it has ended.
                    now = sample_thread(pid, tid)
                    done = not (now and now.traced) or now.state in b"ZX"
                if done:
                    del self._seized[tid]
            time.sleep(delay)
            delay = min(2 * delay, _LONGEST_POLL)


def _release(tid: int, unfinished: dict[int, syscalls.Remainder]) -> bool:
    """Move a stopped thread on by a step. Returns whether it is free."""
    stop = ptrace.stop_of(tid)
    if remainder := unfinished.get(tid):
        more = remainder.advance(stop.at_call)
    elif remainder := syscalls.repair(tid, may_follow=not stop.signal):
        unfinished[tid], more = remainder, True
    else:
        more = False
    if more:
        ptrace.run_to_call(tid)
    else:
        ptrace.detach(tid, stop.signal)
    return not more


def _is_still(pid: int, tid: int) -> bool:
    now = sample_thread(pid, tid)
    if now is None or now.state in b"tTZX":
        return True
    # It stops as it leaves this call, which may be never: a vfork waits for a child that we hold.
    call = read_proc(f"/proc/{pid}/task/{tid}/syscall").partition(b" ")[0]
    return now.state == b"D" and call.isdigit() and int(call) in syscalls.WRITING_NOTHING


def _may_signal(thread: Thread) -> bool:
    """Whether SIGSTOP would do no harm, to a process of another user or where ptrace is off.

    A debugger would report it, and so would the shell of a terminal. Only PID 1 may risk it,
    because if that dies, the processes that it had stopped die with it.
    """
    fields = read_proc(f"/proc/{thread.pid}/stat").rpartition(b")")[2].split()
    return os.getpid() == 1 and not thread.traced and fields[4:5] == [b"0"]
