"""Three attempts at one task run side by side, each on a branch, and the best is merged back."""

import asyncio
import tempfile
from pathlib import Path

from computer_host import Workspace

SCORE = """
from median import median
cases = {(3, 1, 2): 2, (1, 2, 3): 2, (4, 1, 3, 2): 2.5}
print(sum(median(list(numbers)) == right for numbers, right in cases.items()))
"""
# In real use, each is an agent that has been given `create_tools(branch)`.
ATTEMPTS = {
    "middle": "def median(xs): return xs[len(xs) // 2]\n",
    "sorted": "def median(xs): return sorted(xs)[len(xs) // 2]\n",
    "library": "from statistics import median\n",
}


async def attempt(ws: Workspace, name: str) -> int:
    async with await ws.branch(name) as branch:
        await branch.fs.write_text("median.py", ATTEMPTS[name])
        score = int((await branch.exec("python3 -B score.py")).stdout or 0)
        print(f"{name} passes {score} of 3")
        return score


async def main(path: Path) -> None:
    async with Workspace(path) as ws:
        await ws.fs.write_text("score.py", SCORE)
        scores = await asyncio.gather(*(attempt(ws, name) for name in ATTEMPTS))
        _, best = max(zip(scores, ATTEMPTS, strict=True))
        merged = await ws.merge(best)
        print(f"Merged {best}:", *(f"{each.kind} {each.path}" for each in merged.changes))
        for name in ATTEMPTS:
            await ws.delete_branch(name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "workspace.db")))
