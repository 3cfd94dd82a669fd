"""Connections over a daemon's standard input and output, for a host that has no other way in.

The two streams last as long as the daemon, but a connection does not: either side may give one up,
and the host then opens the next. So bytes travel in segments, each marked with its connection.

The host writes the secret and a newline, and waits for GREETING. From then on both sides write only
segments: a HEADER, with a connection's number and a length, and then that many bytes. A length of
zero closes the connection. The host opens one by using a new number, which closes the one before.
What comes for a closed connection is dropped. Each connection carries what one over TCP would.
"""

import struct
from typing import Final

GREETING: Final = b"computerd stdio 1\n"
HEADER: Final = struct.Struct("!II")


def segment(connection: int, data: bytes | bytearray | memoryview = b"") -> bytes:
    return HEADER.pack(connection, len(data)) + data
