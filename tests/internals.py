"""The one place where tests reach past the public SDK. Renaming a private part ends here."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from computer_host._exec.machine import kept_trees, messages
from computer_host._exec.machine.connection import ask_once
from computer_host._exec.machine.guest import GuestRunner
from computer_host._exec.machine.rendezvous import Address


def store(ws):
    return ws._store


def runner(ws, backend=None):
    return ws._commands.runner(backend)


def in_process(backend):
    """Give it a machine of its own, as another id would, where a test can reach its session."""
    backend._is_shared = False
    return backend


def address(ws):
    return Address.of(str(ws.path), ws.branch_name, ws.id)


def machine(ws):
    """What the branch's keeper says of its machine, or None if it has none."""
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(asyncio.run, ask_once(address(ws), messages.Describe)).result(60)
    return answer and answer.facts


def session(ws, backend=None):
    """The tie to the daemon of a backend that is `in_process`, or remote."""
    return runner(ws, backend).session


def holder_pid(ws, backend=None):
    """The process that holds the daemon: bubblewrap, or a container engine's client."""
    if isinstance(runner(ws, backend), GuestRunner):
        return machine(ws).sandbox_pid
    return session(ws, backend).daemon.pid


def spare_pid():
    """The holder of this process's spare sandbox, if it has one."""
    from computer_host.backends import sandbox

    return (spare := sandbox._spares._spare) and spare.pid


def kept_trees_of(*database):
    """The scratch folders that hold them."""
    return [Path(each).resolve() for each in kept_trees._links(*map(str, database))]


def erase_kept_trees(folder):
    """Those of the workspaces in this folder."""
    for scratch in kept_trees_of():
        with contextlib.suppress(OSError):
            if (database := (scratch / kept_trees.WORKSPACE).readlink()).is_relative_to(folder):
                kept_trees.give_up(str(database))


def daemon_secret(ws):
    return session(ws).daemon._secret


def followed_commands(ws):
    """The commands that the host still keeps track of."""
    return machine(ws).commands if isinstance(runner(ws), GuestRunner) else session(ws).commands


def is_connected(ws):
    if isinstance(runner(ws), GuestRunner):
        return bool(machine(ws).projection)
    return session(ws)._link is not None


def cut_link(ws):
    """Drop the WebSocket as a failing network would."""
    session(ws)._link._transport._connection.transport.abort()


def abandon_daemon(ws):
    """Stop talking to the daemon and forget it, as a crashed host would."""
    session(ws)._task.cancel()
    runner(ws).session = None


def tune(backend, **tuning):
    """Set timeouts or sizes that no public option does."""
    settings = in_process(backend)._settings
    tuned = replace(settings.tuning, **tuning)
    backend._settings = replace(settings, tuning=tuned)


def repl_worker_pid(repl):
    return repl._heap._engine._worker._process.pid
