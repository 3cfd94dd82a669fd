"""Finds the process that has a socket."""

import contextlib
import os


def find_owner(protocol: str, port: int, remote_port: int) -> int:
    """Of the "tcp" or "udp" socket with these ports, or 0. It may wait on the mount."""
    links = {f"socket:[{inode}]" for inode in _inodes(protocol, port, remote_port)}
    pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
    for pid in sorted(pids, reverse=True) if links else ():  # The newest is the likeliest.
        with contextlib.suppress(OSError):
            for fd in reversed(os.listdir(f"/proc/{pid}/fd")):
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(f"/proc/{pid}/fd/{fd}") in links:
                        return pid
    return 0


def _inodes(protocol: str, port: int, remote_port: int) -> list[str]:
    local, unconnected = f":{port:04X}", ":0000"
    remote = f":{remote_port:04X}", *([unconnected] if protocol == "udp" else [])
    for name in protocol, f"{protocol}6":  # An IPv6 socket can speak IPv4 too.
        with contextlib.suppress(OSError), open(f"/proc/thread-self/net/{name}") as table:
            rows = (line.split() for line in table if local in line)
            found = [row[9] for row in rows if row[1].endswith(local) and row[2].endswith(remote)]
            if found := [inode for inode in found if inode != "0"]:  # That is a closed one's.
                return found
    return []
