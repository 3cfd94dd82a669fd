"""Asks the kernel to cache symlinks, which pyfuse3 has no option for.

Otherwise each path through a symlink costs a request, and in a system that is most paths: /lib,
/bin and every library's name. A symlink's target never changes, so the cache is never stale.

The kernel is asked by a flag in the reply to its first request, INIT. So for that one request
libfuse's descriptor is a socket, and we pass on the request and then the reply, with the flag set.
"""

import os
import socket
import struct

_CACHE_SYMLINKS = 1 << 23  # A kernel before 4.20 ignores it.
_FLAGS = struct.Struct("I")
_FLAGS_AT = 16 + 12  # After the header, the version, and the read-ahead.
_ROOM = 1 << 16  # The kernel refuses a read into less than 8 KiB.


class Handshake:
    def __init__(self, fd: int) -> None:
        """libfuse's next read of `fd` gives it INIT, which the mount has already queued."""
        self._fd, self._device = fd, os.dup(fd)
        self._ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._ours.send(os.read(fd, _ROOM))
            os.dup2(theirs.fileno(), fd, inheritable=False)

    def finish(self) -> None:
        """Call once libfuse has replied."""
        with self._ours:
            reply = bytearray(self._ours.recv(_ROOM, socket.MSG_DONTWAIT))
        os.dup2(self._device, self._fd, inheritable=False)
        os.close(self._device)
        if len(reply) > _FLAGS_AT:  # Otherwise it is an error.
            [flags] = _FLAGS.unpack_from(reply, _FLAGS_AT)
            _FLAGS.pack_into(reply, _FLAGS_AT, flags | _CACHE_SYMLINKS)
        os.write(self._fd, reply)
