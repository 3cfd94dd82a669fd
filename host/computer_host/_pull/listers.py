"""Has other processes list a large folder's directories, ahead of a scan.

Nearly all of a scan goes on asking for each file's times, which threads cannot share out in Python.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import IO, NamedTuple

from . import listing

_DIRECTORIES_FOR_ONE = 128  # Fewer are listed before a process has started.
_MOST = 4
_DIGEST = 16


class Summary(NamedTuple):
    digest: bytes
    has_git_file: bool
    folders: list[bytes]


class Listers(contextlib.ExitStack):
    """`paths` are the directories that will be asked for, in about that order."""

    def __init__(self, paths: list[bytes]) -> None:
        super().__init__()
        self._coming: dict[bytes, Iterator[tuple[bytes, bytes]]] = {}
        self._answers: dict[bytes, bytes] = {}
        count = min(_MOST, os.cpu_count() or 1, len(paths) // _DIRECTORIES_FOR_ONE)
        # In a frozen or embedding program, that is not an interpreter.
        if count > 1 and os.path.basename(sys.executable or "").startswith("python"):
            with contextlib.suppress(OSError):
                self._start([paths[each::count] for each in range(count)])

    def summary(self, path: bytes) -> Summary | None:
        """None if no process has listed it, for whatever reason."""
        answers = self._coming.pop(path, iter(()))
        while path not in self._answers and (pair := next(answers, None)):
            self._answers[pair[0]] = pair[1]
        if not (answer := self._answers.pop(path, b"")):
            return None
        git, *folders = answer[_DIGEST + 1 :].split(b"/")
        return Summary(answer[:_DIGEST], bool(git), folders)

    def _start(self, shares: list[list[bytes]]) -> None:
        command, pipe = [sys.executable, "-IS", listing.__file__], subprocess.PIPE
        processes = []
        for _ in shares:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            self.callback(_end, process)
            processes.append(process)
        for process, share in zip(processes, shares, strict=True):
            assert process.stdin
            assert process.stdout
            with process.stdin:
                process.stdin.write(b"\0".join(share))
            self._coming |= dict.fromkeys(share, zip(share, _read(process.stdout), strict=False))


def _read(output: IO[bytes]) -> Iterator[bytes]:
    while len(head := output.read(4)) == 4:
        answer = output.read(size := int.from_bytes(head))
        yield answer if len(answer) == size else b""


def _end(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), process:
        process.kill()
