"""Watches its arguments with inotify. For each line of input, prints the events since the last."""

import contextlib
import ctypes
import json
import os
import struct
import sys

NAMES = {
    0x2: "modify",
    0x4: "attrib",
    0x8: "close_write",
    0x40: "moved_from",
    0x80: "moved_to",
    0x100: "create",
    0x200: "delete",
    0x400: "delete_self",
    0x800: "move_self",
}
IS_DIRECTORY = 0x40000000

libc = ctypes.CDLL(None)
inotify = libc.inotify_init1(os.O_NONBLOCK)
paths = {libc.inotify_add_watch(inotify, os.fsencode(p), sum(NAMES)): p for p in sys.argv[1:]}
assert -1 not in paths
print("[]", flush=True)
for _ in sys.stdin:
    data, events = b"", []
    with contextlib.suppress(BlockingIOError):
        while True:
            data += os.read(inotify, 1 << 20)
    while data:
        watch, mask, cookie, length = struct.unpack_from("iIII", data)
        name, data = os.fsdecode(data[16 : 16 + length].rstrip(b"\0")), data[16 + length :]
        path = os.path.normpath(os.path.join(paths[watch], name))
        path += "/" if name and mask & IS_DIRECTORY else ""
        events += [[f"{NAMES[bit]} {path}", cookie] for bit in NAMES if mask & bit]
    print(json.dumps(events), flush=True)
