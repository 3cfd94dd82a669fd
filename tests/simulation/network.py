"""A connection: two queues of encoded frames, each delivered in order whenever a history says."""

from collections import deque

from computer_protocol import codec
from computerd.replica.syncer import ConnectionLostError


class Connection:
    def __init__(self, on_drop):
        self._on_drop = on_drop
        self.up = True
        self.to_host = deque()
        self.to_daemon = deque()

    def send_to_host(self, message):
        if not self.up:
            raise ConnectionLostError
        self.to_host.append(codec.encode(message))

    def send_to_daemon(self, message):
        if self.up:
            self.to_daemon.append(codec.encode(message))

    def drop(self):
        """What the daemon had sent may still reach the host, even after it has reconnected."""
        if self.up:
            self._on_drop()
        self.up = False
        self.to_daemon.clear()
