"""The workspace as the shell sees it. Every operation is a question to the host."""

import errno
import posixpath
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from ..wire import Link
from .guard import Guard

# A name, a kind, a size, a mode and a time of last change in microseconds.
Entry: TypeAlias = tuple[str, str, int, int, int]

ROOT = "/workspace"

# The engine's strings are UTF-8, so each other byte of a name travels as a private-use character.
_ODD_BYTES = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_STAND_INS = {stand_in: odd for odd, stand_in in _ODD_BYTES.items()}
_STAND_IN = re.compile(rb"\xf4\x8f[\xba\xbb][\x80-\xbf]")


class WorkspaceFiles:
    """Paths are absolute, from the mount point. Failures are OSErrors.

    After it has refused to store corrupt data, it refuses everything until the next command.
    So in `sort in > out; mv out in`, the second step cannot do harm either.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self.begin("", lambda: None)

    def begin(self, command: str, stop: Callable[[], None]) -> None:
        self.guard = Guard(command)
        self.refusal = ""
        self._stop = stop
        self._has_stand_ins = False
        self._last_read = ("", b"")
        self._removed: tuple[str, bytes, int] | None = None

    def for_engine(self, text: str) -> str:
        shown = text.translate(_ODD_BYTES)
        self._has_stand_ins |= shown != text
        return shown

    def from_engine(self, data: bytes) -> bytes:
        if not self._has_stand_ins:
            return data
        return _STAND_IN.sub(lambda each: bytes([ord(each[0].decode()) & 0xFF]), data)

    def read(self, path: str) -> bytes:
        _, data = self.ask("read", ROOT + path)
        self.guard.note(path[1:], data)
        self._last_read = (path, data)
        return data

    def write(self, path: str, data: bytes) -> None:
        self._store("write", path, data)

    def append(self, path: str, data: bytes) -> None:
        self._store("append", path, data)

    def mkdir(self, path: str, recursive: bool) -> None:
        self.ask("mkdir", ROOT + path, recursive, recursive)

    def remove(self, path: str, recursive: bool) -> None:
        # `mv` from /tmp reads and removes its target before it writes. If we then refuse the
        # write, the target must be put back.
        was_read = path == self._last_read[0] and (found := self.stat(path))[1] == "file"
        self.ask("remove_any", ROOT + path, recursive)
        self._removed = (*self._last_read, found[3]) if was_read else None

    def stat(self, path: str) -> Entry:
        return self._entry(self.ask("stat", ROOT + path)[0])

    def entries(self, path: str) -> list[Entry]:
        self.guard.note_listing(path[1:])
        return [self._entry(each) for each in self.ask("entries", ROOT + path)[0]]

    def rename(self, source: str, target: str) -> None:
        self.ask("rename", ROOT + source, ROOT + target)

    def copy(self, source: str, target: str) -> None:
        if source == target:
            raise OSError(errno.EINVAL, "The source and the target are the same file")
        self._check_parent(target)
        self.ask("copy_file", ROOT + source, ROOT + target)

    def symlink(self, target: str, path: str) -> None:
        self.ask("symlink", target, ROOT + path)

    def readlink(self, path: str) -> str:
        return self.for_engine(self.ask("readlink", ROOT + path)[0])

    def chmod(self, path: str, mode: int) -> None:
        self.ask("chmod", ROOT + path, mode & 0o7777)

    def ask(self, operation: str, *arguments: Any, data: bytes | None = None) -> tuple[Any, bytes]:
        if self.refusal:
            raise OSError(errno.ECANCELED, "The command was stopped")
        named = [a.translate(_STAND_INS) if isinstance(a, str) else a for a in arguments]
        question = {"op": "file", "name": operation, "arguments": named, "data": data is not None}
        answer, content = self._link.ask(question, data or b"")
        if "errno" in answer:
            raise OSError(answer["errno"], answer["message"])
        return answer.get("value"), content

    def _store(self, operation: str, path: str, data: bytes) -> None:
        removed, self._removed = self._removed, None
        reason = self.guard.refusal(path[1:], data, odd_names=self._has_stand_ins)
        if reason and not self.refusal:
            if removed and removed[0] == path:
                self.ask("write", ROOT + path, data=removed[1])
                self.chmod(path, removed[2])
            self.refusal = f"stopped before writing {path[1:]}: {reason}"
            self._stop()
        self._check_parent(path)
        self.ask(operation, ROOT + path, data=self.from_engine(data))

    def _check_parent(self, path: str) -> None:
        """The host would create a missing directory, where a shell must fail."""
        if (parent := posixpath.dirname(path)) != "/":
            self.ask("stat", ROOT + parent, True)

    def _entry(self, fields: list[Any]) -> Entry:
        name, kind, size, mode, time = fields[:5]
        return self.for_engine(name), kind, size, mode, time


class WatchedOutput:
    """Holds a producer's output, as the file /NAME/ID, from when it ends until it is passed on.

    A file in /tmp would do, but for the interpreter's limit of 10 MB on those.
    """

    def __init__(self, files: WorkspaceFiles) -> None:
        self._files = files
        self._held: dict[str, bytes] = {}

    def write(self, path: str, data: bytes) -> None:
        self._files.guard.note(path.split("/")[1], data)
        self._held[path] = data

    def read(self, path: str) -> bytes:
        return self._held.pop(path)

    def stat(self, path: str) -> Entry:
        return "", "file" if path.count("/") == 2 else "directory", 0, 0o700, 0
