"""What one tool set knows of the machines that its commands run on."""

import contextlib
from typing import Any

from .. import ExecResult, SyncError, Workspace
from .display import count, shown
from .reply import ToolError

_LARGEST_FILE = 32 << 20
_READ_WAIT = 30.0
_READ = f"""
if [ -d "$1" ]; then echo "It is a directory. List or search it with exec." >&2; exit 1; fi
if [ ! -f "$1" ]; then echo "No such file in the sandbox." >&2; exit 1; fi
exec head -c {_LARGEST_FILE + 1} -- "$1"
"""
_RESTARTED = (
    "[The machine has restarted. /workspace is intact. Jobs, background processes, Python's "
    "variables, and files elsewhere, as in /tmp, are gone.]"
)


class Machines:
    """A restart is reported to one command only, which may be ours and not the model's."""

    def __init__(self, ws: Workspace) -> None:
        self.ids = [backend.id for backend in ws.backends if backend.has_machine]
        self.latest = self.ids[0] if self.ids else None  # Where the last command ran.
        self._ws = ws
        self._restarted = False

    def hear(self, result: ExecResult) -> None:
        self._restarted |= result.restarted

    def take_news(self) -> str:
        restarted, self._restarted = self._restarted, False
        return _RESTARTED if restarted else ""

    async def run(self, command: str | list[str], backend: str | None, **more: Any) -> ExecResult:
        """Run a command of the tools' own, which the log must not credit with a job's changes."""
        with contextlib.suppress(SyncError):  # The command's own barrier reports it.
            await self._ws.sync()
        self.hear(result := await self._ws.exec(command, backend=backend, **more))
        return result

    async def read(self, path: str) -> bytes:
        """A file that is outside the workspace, as commands see it."""
        data, script = bytearray(), _READ
        for home in "~", "$HOME":
            if f"{path}/".startswith(f"{home}/"):
                path, script = path.removeprefix(home), f'set -- "$HOME$1"{script}'
        result = await self.run(
            ["sh", "-c", script, "sh", path],
            self.latest,
            timeout=_READ_WAIT,
            on_output=lambda output: data.extend(output.data if output.stream == "stdout" else b""),
        )
        if result.exit_code != 0:
            reason = result.stderr.strip() or f"Reading it was {result.status}."
            raise ToolError(f"{shown(path)[:500]}: {reason} {self.take_news()}".strip())
        if len(data) > _LARGEST_FILE:
            limit = count(_LARGEST_FILE, "byte")
            raise ToolError(f"Outside /workspace, the limit is {limit}. Use exec for this file.")
        return bytes(data)
