"""How long the console takes to open a step of 20,000 changes, against one of 20.

The time is Chromium's, from the click until the step's count and its tree are drawn.
"""

import asyncio
import shutil
from pathlib import Path

from playwright.async_api import async_playwright, expect

from computer_host import Workspace
from computer_host.console import serve

from .harness import Table, scratch

_SMALL, _LARGE = 20, 20_000
_REPEATS = 10
_CLICK = """async (element, drawn) => {
    const start = performance.now();
    element.click();
    while (!document.querySelector("#detail").textContent.includes(drawn)) {
        await new Promise((resolve) => setTimeout(resolve));
    }
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


async def _rewrite(ws, folder, size):
    """Two steps. The second, which is returned, changes `size` files, twenty to a folder."""
    for version in "old", "new":
        for number in range(size):
            path = Path(folder, str(size), f"{number // 400}/{number // 20}/{number}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{version} = {number}\n")
        await ws.fs.upload(Path(folder, str(size)), str(size))
    return await ws.revision()


async def _open(page, step, size):
    row = page.locator("#list .row", has_text=f"#{step} ·")
    return await row.evaluate(_CLICK, f"{size:,} changes")


async def _first_look(ws, page, step, size):
    """A link straight to the step, on a console that has counted nothing."""
    async with serve(ws) as url:
        await page.route("**/changes/count*", lambda route: route.abort())
        await page.goto(f"{url}#jobs")
        await expect(page.locator("#detail")).to_contain_text("No jobs")
        link = page.locator("#nav-history")
        await link.evaluate("(link, step) => (link.href = `#history/${step}`)", step)
        milliseconds = await link.evaluate(_CLICK, f"{size:,} changes")
        await page.unroute_all()
        return milliseconds


async def _from_the_timeline(ws, page, steps):
    """Milliseconds to open each step, and then a file's diff in it, once the list has counts."""
    opening, diff = dict.fromkeys(steps, 0.0), dict.fromkeys(steps, 0.0)
    async with serve(ws) as url:
        await page.goto(f"{url}#history/0")
        await expect(page.locator(".tally", has_text="change")).to_have_count(4, timeout=60_000)
        for number in range(_REPEATS):
            for size, step in steps.items():
                opening[size] += await _open(page, step, size) / _REPEATS
                if size == _LARGE:
                    for name in f"{size}/", "0/":
                        await page.locator("#detail").get_by_text(name, exact=True).first.click()
                file = page.locator("#detail").get_by_text(f"{number}.py", exact=True)
                diff[size] += await file.evaluate(_CLICK, f"new = {number}") / _REPEATS
    return opening, diff


async def main(rounds, only=()):
    table = Table("The console: a step of 20,000 changes, against one of 20")
    with scratch() as folder:
        async with (
            Workspace(Path(folder, "console.db"), backends=[]) as ws,
            async_playwright() as playwright,
        ):
            steps = {size: await _rewrite(ws, folder, size) for size in (_SMALL, _LARGE)}
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = await browser.new_page()
            for _ in range(rounds):
                opening, diff = await _from_the_timeline(ws, page, steps)
                first = {size: await _first_look(ws, page, steps[size], size) for size in steps}
                for row, times in {
                    "open it from the timeline": opening,
                    "open a file's diff in it": diff,
                    "open it before it has been counted": first,
                }.items():
                    table.add(row, "20", times[_SMALL], " ms")
                    table.add(row, "20,000", times[_LARGE] / times[_SMALL])
    return [table]


if __name__ == "__main__":
    print(*asyncio.run(main(4)))
