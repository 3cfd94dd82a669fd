"""The keeper: a process that runs machines for their callers. See `_exec/machine`.

It takes orders on standard input from the program that started it, and ends once that program and
the last of its machines have.
"""

import asyncio
import contextvars
import gc
import logging
import os
import resource
import signal
import socket
import threading

from ._common import tracing
from ._exec.machine import messages as k
from ._exec.machine import orders
from ._exec.machine.server import Server
from .backends._from_spec import daemon_settings

log = logging.getLogger("computer_host")

_DESCRIPTORS = 8192  # Each connection that a command makes takes one.

_serving = contextvars.ContextVar[Server | None]("serving", default=None)


def main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    gc.freeze()
    gc.enable()
    asyncio.run(_keep(socket.socket(fileno=0)))


async def _keep(source: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    machines: dict[asyncio.Task[None], Server] = {}
    changed, is_wanted = asyncio.Event(), True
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
            os.open(os.devnull, os.O_RDONLY)  # So that no other file becomes standard input.
        is_wanted = False
        changed.set()

    def shut_down() -> None:
        take_no_more()
        stopping.update(asyncio.create_task(each.stop(force=True)) for each in machines.values())

    _pass_logs_on(loop)
    loop.add_reader(source, take)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        loop.add_signal_handler(number, shut_down)
    while is_wanted or machines:
        await changed.wait()
        changed.clear()
        for task in [each for each in machines if each.done()]:
            del machines[task]
            task.result()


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
