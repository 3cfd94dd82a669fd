"""What one tool set knows of the machines that its commands run on."""

import contextlib
import re
from typing import Any

from .. import ExecResult, SyncError, Workspace
from ..lowlevel.system import system_facts
from . import sandbox_files
from .display import count, shown
from .reply import ToolError

_LARGEST_FILE = 32 << 20
_READ_WAIT = 30.0
_RESTARTED = (
    "[The machine has restarted. /workspace is intact. Jobs, background processes, Python's "
    "variables, ephemeral folders, and files elsewhere, as in /tmp, are gone.]"
)
_RESTARTED_SYSTEM = (
    "[The machine has restarted. /workspace and the system are intact. Jobs, servers, Python's "
    "variables, and files in /tmp, /run and other ephemeral folders are gone.]"
)


class Machines:
    """Only the first result after a restart reports it, and that may be of a command which the
    tools ran for themselves. So the news is kept here until a reply can give it to the model.
    """

    def __init__(self, ws: Workspace) -> None:
        self.ids = [backend.id for backend in ws.backends if backend.has_machine]
        self.latest = self.ids[0] if self.ids else None  # Where the last command ran.
        self._ws = ws
        self._restarted = False

    def hear(self, result: ExecResult) -> None:
        self._restarted |= result.restarted

    def take_news(self) -> str:
        restarted, self._restarted = self._restarted, False
        if not restarted:
            return ""
        return _RESTARTED_SYSTEM if system_facts(self._ws) else _RESTARTED

    async def run(self, command: str | list[str], backend: str | None, **more: Any) -> ExecResult:
        """Run a command of the tools' own. It syncs first, or the log might credit it with what a
        background command has changed.
        """
        with contextlib.suppress(SyncError):  # The command syncs too, and raises it then.
            await self._ws.sync()
        self.hear(result := await self._ws.exec(command, backend=backend, **more))
        return result

    async def read(self, path: str) -> bytes:
        """A file that is outside the workspace, as commands see it."""
        data = bytearray()
        rest = re.sub(r"^(~|\$HOME)(?=/|$)", "", path)
        result = await self.run(
            sandbox_files.reading(rest, _LARGEST_FILE + 1, in_home=rest != path),
            self.latest,
            timeout=_READ_WAIT,
            on_output=lambda output: data.extend(output.data if output.stream == "stdout" else b""),
        )
        try:
            sandbox_files.check(result, path)
        except OSError as error:
            problem = f"{error.strerror} in the sandbox: {shown(path)[:500]}. Use exec there."
            raise ToolError(f"{problem} {self.take_news()}".strip()) from None
        if len(data) > _LARGEST_FILE:
            limit = count(_LARGEST_FILE, "byte")
            raise ToolError(f"Outside /workspace, the limit is {limit}. Use exec for this file.")
        return bytes(data)
