"""What the tools that run things share."""

import asyncio
from dataclasses import dataclass
from typing import Any

from .. import ComputerError, Workspace
from .background import Background
from .changed import change_rows, listed
from .display import without_repeats
from .machine import Machines
from .outputs import Outputs
from .terminal import as_on_terminal

_RECENT_STEPS = 200


@dataclass(frozen=True)
class Context:
    """`longest` bounds a command that is waited for, in seconds."""

    ws: Workspace
    outputs: Outputs
    machines: Machines
    background: Background
    longest: float
    longest_in_background: float | None

    async def printed(self, texts: dict[str, str]) -> dict[str, str]:
        def tidied() -> dict[str, str]:
            return {name: without_repeats(as_on_terminal(text)) for name, text in texts.items()}

        return self.outputs.fit(await asyncio.to_thread(tidied))

    async def files_changed(self, exec_id: str, before: int, after: int) -> str:
        """What a command changed between two revisions, without what others did meanwhile."""
        if after <= before:
            return ""
        try:
            await self.ws.step(before)  # Raises if it was collected, when the log would have gaps.
            steps = await self.ws.log(limit=min(_RECENT_STEPS, await self.ws.revision() - before))
            steps = [step for step in reversed(steps) if step.revision > before]
            own = [step for step in steps if step.id == exec_id]
            rows = await change_rows(self.ws, before if own == steps else own, after)
        except (ComputerError, ValueError) as error:  # The command's output still has to be given.
            rows = [f"not known: {error}"]
        return listed("Files changed", rows)

    def reach(self) -> dict[str, Any]:
        """The hint of a tool that runs commands."""
        return {"open_world": not all(backend.is_offline for backend in self.ws.backends)}
