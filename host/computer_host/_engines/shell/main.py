"""Runs one command line after another, each in a shell of its own."""

import os
import shlex
from typing import cast

import bashkit

from ..._common.frames import Message
from ..wire import Link, resident_memory
from .commands import GREP, PRINTF, RECURSIVE_GREP, WATCH, Commands
from .files import ROOT, WatchedOutput, WorkspaceFiles
from .mount import Mount

_STDIN = "/tmp/.stdin"
_INEXACT = b"bash: the output is not exact: bytes that are not UTF-8 were replaced\n"
_NO_LIMIT = 10**9  # The host keeps the time.


def serve(link: Link) -> None:
    shell = _Shell(link)
    at_rest = resident_memory()
    link.send({"build": bashkit.__version__})
    while True:
        request, stdin = link.receive()
        link.memory_ceiling = at_rest + request["memory"]
        ending = shell.run(request, stdin)
        # The allocator keeps what a large command used, and the next must not be charged for it.
        link.send({**ending, "reusable": resident_memory() - at_rest < request["memory"] // 4})


class _Shell:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._files = WorkspaceFiles(link)
        self._mount = Mount(self._files)
        self._watched = Mount(cast(WorkspaceFiles, WatchedOutput(self._files)))
        self._commands = Commands(self._files)
        self._inexact_output = False

    def run(self, request: Message, stdin: bytes) -> Message:
        files = self._files
        files.begin(request["command"], lambda: bash.cancel())
        files.guard.note("its input", stdin)
        files.guard.note("its environment", os.fsencode("\n".join(request["env"].values())))
        cwd, command = files.for_engine(request["cwd"]), files.for_engine(request["command"])
        environment = {"HOME": "/tmp", "PATH": "/usr/bin:/bin", "PWD": cwd, **request["env"]}
        bash = bashkit.Bash(
            profile=bashkit.ExecutionProfile.Interactive,
            cwd=cwd,
            env={name: files.for_engine(value) for name, value in environment.items()},
            max_commands=_NO_LIMIT,
            max_loop_iterations=_NO_LIMIT,
            timeout_seconds=request["timeout"] + 60,
            custom_builtins=self._commands.table,
        )
        bash.mount(ROOT, self._mount.filesystem)
        if files.guard.watch:
            bash.mount("/dev/.watched", self._watched.filesystem)
        for name in files.guard.watch:
            bash.execute_sync(WATCH.replace("NAME", name))
        if "\\x0" in command:
            bash.execute_sync(PRINTF)
        if RECURSIVE_GREP.search(command):
            bash.execute_sync(GREP)
        if stdin:
            bash.fs().write_file(_STDIN, stdin)
            command = f"eval {shlex.quote(command)} < {_STDIN}"
        self._inexact_output = False
        result = bash.execute_sync(command, on_output=self._output)
        problem = files.refusal or result.error
        if problem:
            self._send("stderr", f"bash: {problem}\n".encode())
        elif self._inexact_output:
            self._send("stderr", _INEXACT)
        return {
            "op": "exit",
            "code": 1 if files.refusal else result.exit_code,
            "truncated": result.stdout_truncated or result.stderr_truncated,
        }

    def _output(self, stdout: str, stderr: str) -> None:
        data, guard = stdout.encode(), self._files.guard
        if "\ufffd" in stdout:  # The engine hands over only text, so fix what `cat` printed.
            if stdout == guard.last_binary.decode(errors="replace"):
                data = guard.last_binary
            elif guard.last_binary or guard.is_marked(data):
                self._inexact_output = True
        self._send("stdout", data)
        if not self._files.refusal:
            self._send("stderr", stderr.encode())

    def _send(self, stream: str, data: bytes) -> None:
        if data:
            self._link.send({"op": "output", "stream": stream}, self._files.from_engine(data))
