"""The keeper: a process that runs machines for their callers. See `_exec/machine`.

It takes orders on standard input from the program that started it, and ends once that program and
the last of its machines have. After `computer exec`, it first waits a little for another such call.
"""

import asyncio
import contextvars
import gc
import logging
import os
import resource
import signal
import socket
import sys
import threading

from ._common import tracing
from ._exec.machine import messages as k
from ._exec.machine import orders
from ._exec.machine.lingering import Lingering
from ._exec.machine.server import Server
from .backends._from_spec import daemon_settings
from .backends.sandbox import keeping_spares

log = logging.getLogger("computer_host")

_DESCRIPTORS = 8192  # Each connection that a command makes takes one.
_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_serving = contextvars.ContextVar[Server | None]("serving", default=None)


def main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    gc.freeze()
    gc.enable()
    source = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    asyncio.run(_live(source, caller=sys.argv[1]))


async def _live(source: socket.socket | None, caller: str) -> None:
    loop = asyncio.get_running_loop()
    _pass_logs_on(loop)
    lingering = Lingering(source) if source and caller == "exec" else None
    async with keeping_spares(doubt=0 if caller == "program" else 1):
        while source and await _keep(source) and lingering:
            waiting = asyncio.create_task(lingering.next_call())
            for number in _STOPPING:
                loop.add_signal_handler(number, waiting.cancel)
            await asyncio.wait([waiting])
            source = None if waiting.cancelled() else waiting.result()


async def _keep(source: socket.socket) -> bool:
    """Run one caller's machines. False if a signal has stopped them."""
    loop = asyncio.get_running_loop()
    machines: dict[asyncio.Task[None], Server] = {}
    changed, is_wanted, is_stopped = asyncio.Event(), True, False
    stopping: set[asyncio.Task[None]] = set()

    def take() -> None:
        if not (taken := orders.take(source)):
            return take_no_more()
        order, claim, first = taken
        order.enter()
        server = Server(claim, daemon_settings)
        machines[task := asyncio.create_task(_serve(server, first))] = server
        task.add_done_callback(lambda _: changed.set())
        return None

    def take_no_more() -> None:
        nonlocal is_wanted
        if is_wanted:
            loop.remove_reader(source)
            source.close()
        is_wanted = False
        changed.set()

    def shut_down() -> None:
        nonlocal is_stopped
        is_stopped = True
        take_no_more()
        stopping.update(asyncio.create_task(each.stop(force=True)) for each in machines.values())

    loop.add_reader(source, take)
    for number in _STOPPING:
        loop.add_signal_handler(number, shut_down)
    while is_wanted or machines:
        await changed.wait()
        changed.clear()
        for task in [each for each in machines if each.done()]:
            del machines[task]
            task.result()
    return not is_stopped


async def _serve(server: Server, first: socket.socket) -> None:
    _serving.set(server)
    tracing.sink.set(lambda *span: server.tell(k.Traced(*span)))
    await server.serve(first)


def _pass_logs_on(loop: asyncio.AbstractEventLoop) -> None:
    """A machine's log goes to its callers' `logging`. Its warnings go to our own log file too."""

    class ToCallers(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if server := _serving.get():
                news = k.Logged(record.name, record.levelno, self.format(record))
                if threading.current_thread() is threading.main_thread():
                    server.tell(news)
                else:
                    loop.call_soon_threadsafe(server.tell, news)

    logging.basicConfig(format="%(asctime)s %(process)d %(message)s")
    logging.getLogger().handlers[0].setLevel(logging.WARNING)
    log.setLevel(logging.INFO)
    log.addHandler(ToCallers())
