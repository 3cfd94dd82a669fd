"""A loopback proxy that counts, delays, stalls and cuts what passes between host and daemon."""

import asyncio
import contextlib

_READ_SIZE = 256 << 10
_READS_IN_FLIGHT = 256


class Direction:
    """One way through the proxy, over all its connections. `bytes` counts what was delivered."""

    def __init__(self):
        self.bytes = 0
        self.cut_at = None
        self.flowing = asyncio.Event()
        self.flowing.set()

    def stall(self):
        """Hold everything back, the end of a connection included, and close nothing."""
        self.flowing.clear()

    def cut_after(self, size):
        """Deliver exactly this many more bytes, and then cut the connection."""
        self.cut_at = self.bytes + size


class Proxy:
    """Use with `async with`. `target` is a unix socket's path, or a port on loopback.

    `delay` is in seconds, each way. Bytes overlap in flight as on a wire, so it adds latency
    and takes no bandwidth.
    """

    def __init__(self, target, *, delay=0.0):
        self.target = target
        self.delay = delay
        self.refusing = False
        self.connections = 0
        self.to_daemon, self.to_host = Direction(), Direction()
        self._relays = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"ws://127.0.0.1:{self.port}/api"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut(refuse=True)
        await asyncio.gather(*self._relays, return_exceptions=True)

    def cut(self, *, refuse=False):
        """Drop every connection with what is in flight. With `refuse`, new ones too."""
        self.refusing = refuse
        for relay in self._relays:
            relay.cancel()

    def stall(self):
        self.to_daemon.stall()
        self.to_host.stall()

    def reset(self):
        """End a stall or a refusal, and call off a cut that has not come yet."""
        self.refusing = False
        for direction in (self.to_daemon, self.to_host):
            direction.cut_at = None
            direction.flowing.set()

    def _accept(self, reader, writer):
        self.connections += 1
        if self.refusing:
            _abort(writer)
            return
        self._relays.add(relay := asyncio.create_task(self._relay(reader, writer)))
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: _abort(writer))

    async def _relay(self, host_reader, host_writer):
        try:
            if isinstance(self.target, int):
                reader, writer = await asyncio.open_connection("127.0.0.1", self.target)
            else:
                reader, writer = await asyncio.open_unix_connection(self.target)
        except OSError:
            return
        up, down = asyncio.Queue(_READS_IN_FLIGHT), asyncio.Queue(_READS_IN_FLIGHT)
        jobs = [
            self._deliver(up, writer, self.to_daemon),
            self._deliver(down, host_writer, self.to_host),
            self._take(host_reader, up),
            self._take(reader, down),
        ]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            _abort(writer)

    async def _take(self, reader, wire):
        clock = asyncio.get_running_loop().time
        with contextlib.suppress(OSError):
            while data := await reader.read(_READ_SIZE):
                await wire.put((clock() + self.delay, data))
        await wire.put((clock() + self.delay, b""))

    async def _deliver(self, wire, writer, direction):
        clock = asyncio.get_running_loop().time
        with contextlib.suppress(OSError):
            while True:
                due, data = await wire.get()
                if due > clock():
                    await asyncio.sleep(due - clock())
                await direction.flowing.wait()
                last = not data
                if direction.cut_at is not None and direction.bytes + len(data) > direction.cut_at:
                    data, last = data[: direction.cut_at - direction.bytes], True
                    direction.cut_at = None
                direction.bytes += len(data)
                writer.write(data)
                if last:
                    writer.close()
                    return await writer.wait_closed()
                await writer.drain()


def _abort(writer):
    """asyncio fails to abort a transport that has finished closing."""
    if not writer.is_closing() or writer.transport.get_write_buffer_size():
        writer.transport.abort()
