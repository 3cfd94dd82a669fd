"""The terminal: its socket, the page's use of it, and what it draws."""

import json
import re

import httpx
import pytest
from playwright.async_api import expect
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from computer_host import Workspace
from computer_host.backends import ShellBackend
from computer_host.console import serve
from tests.console.browsing import MARKUP, paste, press
from tests.support import eventually, run, until_none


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
    screen, keyboard = page.locator("#screen"), page.keyboard

    async def enter(line):
        await keyboard.insert_text(line)
        await keyboard.press("Enter")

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
    await press(page, "New shell")
    await press(page, "End shell")
    await expect(page.locator("#rows")).to_contain_text("The shell was ended.")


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


# Output, and the lines that a terminal of 3 rows and 8 columns then holds, scrollback included.
DRAWINGS = {
    "12345678\r\nab": ["12345678", "ab", ""],
    "123456789": ["12345678", "9", ""],
    "long bar\r\x1b[Kok": ["ok", "", ""],
    "a\r\nb\r\nc\r\nd": ["a", "b", "c", "d"],
    "a\r\nb\x1b[A\x1b[4Gx\x1b[3;2Hy": ["a  x", "b", " y"],
    "abcdef\x1b[2G\x1b[2P\x1b[1@\x1b[4G\x1b[X": ["a d f", "", ""],
    "a\r\nb\r\nc\x1b[2;3r\x1b[3H\nd": ["a", "c", "d"],
    "a\r\nb\r\nc\x1b[H\x1bMz\x1b[2H\x1b[M": ["z", "b", ""],
    "main\x1b[?1049h\x1b[Hvim\n\n\n\x1b[?1049l!": ["main!", "", ""],
    "1234567漢e\u0301\r\n漢\x1b[2Gx": ["1234567", "漢e\u0301", " x"],
    "\x1b]0;title\x07\x1b]52;c;eA==\x1b\\\x1bP+q\x1b\\\x1b[>4;2mok\u202e": ["ok", "", ""],
    "\x1b(0lqk\x1b(Bq\x1b[2b": ["┌─┐qqq", "", ""],
    "a\x1b[99999999999L\x1b[99999999999@\x1b[99999;99999Hz": ["", "", "       z"],
}


async def test_escape_codes_draw_the_same_however_they_are_cut(page, url):
    script = """async (outputs) => {
        const { Screen } = await import("/static/terminal/screen.js");
        const { Interpreter } = await import("/static/terminal/escapes.js");
        const draw = (pieces) => {
            const screen = new Screen(3, 8), interpreter = new Interpreter(screen, () => {});
            for (const piece of pieces) interpreter.write(piece);
            const lines = [...screen.scrolledOff, ...screen.lines];
            return lines.map((line) => line.map((cell) => cell.text).join("").trimEnd());
        };
        return outputs.map((output) => [draw([output]), draw(output)]);
    }"""
    await page.goto(url)
    drawn = await page.evaluate(script, list(DRAWINGS))
    assert dict(zip(DRAWINGS, drawn, strict=True)) == {k: [v, v] for k, v in DRAWINGS.items()}
