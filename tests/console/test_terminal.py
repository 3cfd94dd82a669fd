"""The terminal: its socket, and the page's use of it."""

import json
import re
from functools import partial

import httpx
import pytest
from playwright.async_api import expect
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from computer_host import Workspace
from computer_host.backends import SandboxBackend, ShellBackend
from computer_host.console import serve
from tests.console.browsing import MARKUP, enter_line, paste, press
from tests.support import eventually, run, running, until_none

# Whether the terminal has taken the size of its panel.
FITTED = """async () => {
    const { measure } = await import("/static/terminal/view.js");
    const [rows, columns] = measure();
    const shown = [...document.querySelectorAll("#screen > div > div")];
    const fits = ({ line }) => (line.wraps ? line.length === columns : line.length <= columns);
    return document.getElementById("rows").children.length === rows && shown.every(fits);
}"""


def socket(url, query="", **options):
    address = f"ws://127.0.0.1:{httpx.URL(url).port}/api/terminal?{query}"
    return connect(address, proxy=None, **options)


def token(url):
    return httpx.URL(url).params["token"]


async def until(terminal, text):
    seen = b""
    while text not in seen:
        seen += (data := await terminal.recv())
        await terminal.send(json.dumps({"drawn": len(data)}))
    return seen


async def last_event(terminal):
    return json.loads([message async for message in terminal][-1])


async def test_the_socket_is_guarded_as_the_routes_are(url):
    port, protocols = httpx.URL(url).port, ["terminal", token(url)]
    for query, options in (
        ("", {}),
        ("token=old", {}),
        ("", {"subprotocols": ["terminal", "old"]}),
        ("", {"additional_headers": {"Cookie": f"computer_token_{port}={token(url)}"}}),
        ("", {"subprotocols": protocols, "origin": f"http://127.0.0.1:{port + 1}"}),
        ("branch=nowhere", {"subprotocols": protocols}),
    ):
        with pytest.raises(InvalidStatus, match="403"):
            await socket(url, query, **options)
    with pytest.raises(InvalidStatus, match="403"):  # The same server, under another Host.
        address = f"ws://elsewhere.test:{port}/api/terminal"
        await connect(address, host="127.0.0.1", port=port, proxy=None, subprotocols=protocols)
    async with socket(url, "rows=0", subprotocols=protocols) as terminal:
        assert "0 rows" in (await last_event(terminal))["detail"]


async def test_a_shell_shares_the_machine_and_ends_with_its_socket(url, workspace):
    await run(workspace, "echo left-here > /tmp/note")
    async with socket(url, f"token={token(url)}&rows=11&columns=77") as terminal:
        await terminal.send(b"cat /tmp/note; stty size\r")
        assert b"left-here" in await until(terminal, b"11 77")
        await terminal.send(b"exit 4\r")
        assert (await last_event(terminal))["exit_code"] == 4
    async with socket(url, f"token={token(url)}") as terminal:
        await terminal.send("ls")
        assert "Send input as bytes" in (await last_event(terminal))["detail"]
    async with socket(url, f"token={token(url)}", max_queue=None) as terminal:
        await terminal.send(b"yes\r")
        await until(terminal, b"y\r\ny\r\n")
    await until_none(workspace, "yes")


async def test_typing_in_the_page(page, url, workspace):
    screen, keyboard, enter = page.locator("#screen"), page.keyboard, partial(enter_line, page)
    await workspace.fs.write_text("build/junk", "")
    await workspace.fs.write_text("src/kept.py", "")
    await page.goto(url)
    await press(page, "Terminal")
    await enter("PS1='ready$((1+1))> '")
    await expect(screen).to_contain_text("ready2>")
    await paste(page, "rm -rf build\nls src")
    await keyboard.press("Enter")
    await expect(screen).to_contain_text("kept.py")
    await expect(page.locator("#list .entry")).to_have_text(["src"])

    await keyboard.type("read x; printf '\\e[31m%s\\e[m\\n' \"got $x\"\n")
    await enter(f"é{MARKUP}")
    red = screen.get_by_text(f"got é{MARKUP}")
    await expect(red).to_have_css("color", "rgb(244, 124, 124)")

    bar = "[print(f'{n}%', end='\\r') for n in range(400)]; print()"  # Never flushed by hand.
    await enter(f'clear; python3 -c "import time; {bar}; time.sleep(600)"')
    await expect(screen).to_have_text("399%")
    await keyboard.press("Control+c")
    await expect(screen).to_contain_text("KeyboardInterrupt")

    await page.set_viewport_size({"width": 375, "height": 720})
    await expect(screen).to_be_hidden()
    await press(page, "Terminal")
    await page.wait_for_function("() => document.querySelectorAll('#rows > div').length > 20")
    await enter("clear; echo narrow=$(($(tput cols) < 50))")
    await expect(screen).to_contain_text("narrow=1")
    await enter("seq 1000000000")
    await expect(page.locator("#rows")).to_contain_text(re.compile(r"\d{30}"))
    await press(page, "Ctrl-C")
    await enter("seq 6000")
    await expect(page.locator("#rows")).to_contain_text("6000ready2>")
    await expect(page.locator("#scrollback > div")).to_have_count(5000)
    await enter("exit 3")
    await expect(page.locator("#rows")).to_contain_text("ready2> exit 3exitexit 3")
    await press(page, "New shell")
    await enter("sleep 600")
    await eventually(lambda: running(workspace, "sleep"))
    await press(page, "Stop")
    await expect(page.locator("#terminal-status")).to_have_text("shell has ended")
    await until_none(workspace, "sleep")


# Shows each thing that it is sent, once it has turned on the modes that it is given.
ECHO = r"""
import os, sys, tty
tty.setraw(0)
os.write(1, f"\x1b[?{';'.join(sys.argv[1:])}h\x1b[Hon:".encode())
while (data := os.read(0, 999)) != b"q":
    os.write(1, repr(data)[2:-1].replace("\\x1b", "^").encode())
os.write(1, b"\x1bc")
"""


async def test_it_behaves_as_a_desktop_terminal(page, url, workspace):
    screen, rows, enter = page.locator("#screen"), page.locator("#rows"), partial(enter_line, page)
    keyboard, mouse = page.keyboard, page.mouse

    async def clipboard():
        return await page.evaluate("navigator.clipboard.readText()")

    await workspace.fs.write_text("echo.py", ECHO)
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await page.goto(url)
    await press(page, "Terminal")
    await enter("PS1='> '; clear; printf '%s|\\n' 🙂❤\ufe0f👍🏽 漢字か abcdef ─●✔⏺⎿✻")
    bars = rows.locator("> div", has_text="|")
    await expect(bars).to_have_count(4)
    ends = "rows => rows.map((row) => Math.round(row.lastChild.getBoundingClientRect().right))"
    assert len(set(await bars.evaluate_all(ends))) == 1

    await enter("seq 60; seq -s - 100 140; echo end-$?")
    long_line = "-".join(map(str, range(100, 141)))
    await expect(rows).to_contain_text("end-0")
    for width, height in (800, 500), (1400, 900), (760, 400), (740, 700):
        await page.set_viewport_size({"width": width, "height": height})
        await eventually(lambda: page.evaluate(FITTED))
        await expect(screen).to_contain_text(long_line)
        await enter(f"echo at-$(({width}))")
        await expect(screen.get_by_text(f"at-{width}", exact=True)).to_be_in_viewport()
    await page.evaluate("getSelection().selectAllChildren(document.getElementById('screen'))")
    await screen.focus()
    await keyboard.press("Control+c")
    assert f"\n60\n{long_line}\nend-0\n" in await clipboard()

    await enter("until test -e go; do sleep 0.1; done; seq 300; echo unseen-$?")
    await press(page, "Terminal")
    await workspace.fs.write_text("go", "")
    await expect(rows).to_contain_text("unseen-0")
    await press(page, "Terminal")
    await expect(rows.get_by_text("unseen-0")).to_be_in_viewport()

    await enter("until test -e on; do sleep 0.1; done; seq 50; echo later-$?")
    await screen.hover()
    await mouse.wheel(0, -100_000)
    await expect(screen.get_by_text("abcdef|")).to_be_in_viewport()
    await workspace.fs.write_text("on", "")
    await expect(rows).to_contain_text("later-0")
    await expect(screen.get_by_text("abcdef|")).to_be_in_viewport()  # The reader is left there.

    await enter("seq 1000 2000 | less")
    await expect(rows.locator("> div").first).to_have_text("1000")
    await mouse.wheel(0, 150)
    await expect(rows.locator("> div").first).to_have_text("1010")
    await keyboard.press("q")
    await expect(rows).to_contain_text("later-0")

    await enter("python3 echo.py 1049 1002 1006 2004")
    await expect(rows).to_have_text("on:")
    for keys in "Shift+Tab", "Shift+Enter", "Control+ArrowLeft":
        await keyboard.press(keys)
    await paste(page, "a\nb\x1b[201~")
    box = await rows.bounding_box()
    await mouse.click(box["x"] + 20, box["y"] + 20)
    await mouse.wheel(0, -45)
    sent = r"on:^[Z^\r^[1;5D^[200~a\rb[201~^[201~^[<0;3;2M^[<0;3;2m^[<64;3;2M"
    await expect(rows).to_have_text(sent)
    await keyboard.press("Control+Backquote")
    await expect(page.locator("#toggle-terminal")).to_be_focused()


async def test_a_machine_that_keeps_no_programs_has_a_shell_while_the_page_is_open(page, tmp_path):
    backends = [SandboxBackend(id="own")]
    async with Workspace(tmp_path / "own.db", backends=backends) as ws, serve(ws) as url:
        await page.goto(url)
        await press(page, "Terminal")
        await enter_line(page, "echo $((6*7)); sleep 600")
        await expect(page.locator("#rows")).to_contain_text("42")
        await press(page, "Stop")
        await until_none(ws, "sleep")


async def test_a_backend_with_no_machine_runs_a_command_at_a_time(page, tmp_path):
    async with Workspace(tmp_path / "light.db", backends=[ShellBackend()]) as ws, serve(ws) as url:
        await page.goto(url)
        await press(page, "Terminal")
        await page.fill("#command", "echo a >> log\necho b >> log; exit $((1+2))")
        await page.get_by_role("button", name="Run").dblclick()
        await expect(page.locator("#screen")).to_contain_text("exit 3")
        assert await ws.fs.read_text("log") == "a\nb\n"


async def test_a_command_that_is_hung_up_on_can_clean_up(api, workspace):
    # The child says that it is up. One that bash is still forking would miss the signal.
    wait = "sh -c 'echo up; exec sleep 600'"
    command = f"trap 'rm index.lock; touch cleaned; exit' TERM; touch index.lock; {wait}"
    async with api.stream("POST", "/api/exec", json={"command": command}) as response:
        lines = response.aiter_lines()
        while "stdout" not in await anext(lines):
            pass
    await eventually(lambda: workspace.fs.exists("cleaned"))
    assert await workspace.fs.listdir() == ["cleaned"]
