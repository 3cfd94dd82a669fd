"""Hears from an agent's hooks, which say when it is prompted and when each tool call runs.

A hook must work in any system, so it is a script that needs only `sh`, `cat` and `mkfifo`. It saves
the agent's JSON in our folder, writes a line to a FIFO there, and waits on a FIFO of its own.
Before we let it go on, we store what has been changed so far. Otherwise two edits of one file
would reach the host as one.

Commands can write to that folder too, so nothing in it is trusted. All that they gain is to give
names to the agent's steps, and to mark prompts.
"""

import contextlib
import json
import logging
import os
import re
import shutil
import stat
import tempfile
import time
from typing import Any

import trio

from computer_protocol import limits
from computer_protocol import messages as m

from ..peer import Bell
from ..replica.sync import Sync
from ..threads import run_in_thread
from ..tool_calls import ToolCalls, text_in, thread_of
from ..writers import Writer, Writers

log = logging.getLogger("computerd")

_SHARED = "/dev/shm"  # Commands see it where we do, even in a system.
_SCRIPT = b"""\
cd "${0%/*}" && [ -p bell ] && cat >$$ && mkfifo $$.go || exec rm -f "${0%/*}/$$"
{ echo "$1 $$" 1<>bell && read -r _ <&3; } 3<>$$.go
"""
_RING = re.compile(rb"(?m)^(prompt|begin|end|rest) (\d{1,10})$")
_LARGEST_EVENT = 64 * limits.MIB
_LONGEST_PROMPT = 200
_PATIENCE = 10.0  # The longest that the agent waits for its changes to be stored.
_EDIT_TIME = 3.0  # An edit that takes longer has failed, and the agent has not said so.
_MEND_EVERY = 1.0
_MOST_AT_ONCE = 64


class Hooks:
    def __init__(
        self, agent: m.Agent, writer: Writer, writers: Writers, sync: Sync, root: bytes
    ) -> None:
        self.calls = ToolCalls(writer, agent, writers.running, os.fsdecode(root))
        self._id = writer.id
        self._writers = writers
        self._sync = sync
        self._changed = Bell()
        self._path = tempfile.mkdtemp(prefix="computerd-hooks-", dir=_SHARED)
        self.variables = {b"COMPUTER_HOOK": os.fsencode(f"{self._path}/hook")}
        self._folder = self._bell = -1
        self._furnish()

    async def listen(self) -> None:
        room = trio.Semaphore(_MOST_AT_ONCE)
        async with trio.open_nursery() as nursery:
            while True:
                with trio.move_on_after(_MEND_EVERY):
                    await trio.lowlevel.wait_readable(self._bell)
                with contextlib.suppress(OSError):
                    # Each line is written whole, and this is all that a FIFO holds.
                    for what, name in _RING.findall(os.read(self._bell, 64 * limits.KIB)):
                        await room.acquire()
                        nursery.start_soon(self._answer, what.decode(), name.decode(), room)
                with contextlib.suppress(OSError):
                    if not os.fstat(self._bell).st_nlink:  # As after `rm -r /dev/shm/*`.
                        self._furnish()

    def close(self) -> None:
        self.calls.rest(None)
        os.close(self._bell)
        os.close(self._folder)
        shutil.rmtree(self._path, ignore_errors=True)

    def _furnish(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        os.mkdir(self._path)
        with contextlib.ExitStack() as on_error:
            on_error.callback(os.close, folder := os.open(self._path, os.O_NOFOLLOW))
            os.fchmod(folder, 0o1777)
            script = os.open("hook", os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder)
            with open(script, "wb") as file:
                file.write(_SCRIPT)
                os.fchmod(script, 0o444)
            os.mkfifo("bell", dir_fd=folder)
            on_error.callback(os.close, bell := _open(folder, "bell", os.O_RDWR, stat.S_IFIFO))
            os.fchmod(bell, 0o666)
            on_error.pop_all()
        for old in {self._folder, self._bell} - {-1}:
            os.close(old)
        self._folder, self._bell = folder, bell

    async def _answer(self, what: str, name: str, room: trio.Semaphore) -> None:
        try:
            with open(_open(self._folder, name, os.O_RDONLY, stat.S_IFREG), "rb") as file:
                event = await run_in_thread(lambda: json.loads(file.read(_LARGEST_EVENT)))
            if isinstance(event, dict) and not self.calls.is_passive(event):
                await self._follow(what, event)
        except (OSError, ValueError, RecursionError) as error:
            log.info("could not read what an agent's hook sent: %s", error)
        finally:
            self._release(name)
            room.release()

    def _release(self, name: str) -> None:
        with (
            contextlib.suppress(OSError),
            open(_open(self._folder, f"{name}.go", os.O_WRONLY, stat.S_IFIFO), "wb", 0) as fifo,
        ):
            fifo.write(b"\n")
        for each in name, f"{name}.go":
            with contextlib.suppress(OSError):
                os.unlink(each, dir_fd=self._folder)

    async def _follow(self, what: str, event: dict[str, Any]) -> None:
        calls = self.calls
        if what == "begin":
            await self._let_edits_end()
        ended = calls.abandoned(self._writers.look_around())
        reported = calls.open.get(text_in(event, "tool_use_id")) if what == "end" else None
        if reported:
            calls.has_ended(reported)
        with trio.move_on_after(_PATIENCE):
            await self._sync.flush()
        calls.close(ended)
        if what == "begin":
            if calls.edits():  # Another was waiting too, and came first.
                return await self._follow(what, event)
            calls.begin(event)
        elif what == "end":
            calls.close([reported] if reported else [], is_latest=True)
        else:
            calls.rest(thread_of(event))
        if what == "prompt":
            self._mark(text_in(event, "prompt"))
        return self._changed.ring()

    async def _let_edits_end(self) -> None:
        """The agent's own process makes every edit, so only time can tell two of them apart."""
        while edits := self.calls.edits():
            if (left := edits[0].prompted_at + _EDIT_TIME - time.monotonic()) > 0:
                with trio.move_on_after(left):
                    await self._changed.wait()
            else:
                with trio.move_on_after(_PATIENCE):
                    await self._sync.flush()
                self.calls.close(edits)

    def _mark(self, prompt: str) -> None:
        is_own_notice = re.match(r"<\w+-notification>", prompt)
        if (peer := self._sync.uplink.peer) and not is_own_notice:
            peer.send(m.Prompted(self._id, prompt.strip()[:_LONGEST_PROMPT]))


def _open(folder: int, name: str, access: int, kind: int) -> int:
    fd = os.open(name, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if stat.S_IFMT(os.fstat(fd).st_mode) != kind:
        os.close(fd)
        raise OSError(f"{name} is another kind of file")
    return fd
