"""Programs that last, and their ports, as the console shows them."""

import asyncio
import re
import sys
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import httpx
from playwright.async_api import expect

from computer_host.console import serve
from tests.console.browsing import confirm, enter_line, press
from tests.console.clients import authorized
from tests.support import eventually, running, until_none

# A dev server, as far as a browser can tell: it greets each WebSocket, and shows what it is sent.
SERVER = r"""
import base64, hashlib, http.server, os, sys

PAGE = b'''<body><script>
new WebSocket(`ws://${location.host}/reload`).onmessage = ({ data }) => document.body.append(data);
</script>'''

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
            self.send_response(101)
            self.send_header("Upgrade", "websocket")
            self.send_header("Connection", "Upgrade")
            self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
            self.end_headers()
            self.wfile.write(b"\x81\x09connected")
            return self.rfile.read()
        body = str(self.headers).encode() if self.path == "/headers" else PAGE
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(f"process {os.getpid()} is at\nhttp://localhost:{sys.argv[1]}/start?a=b", flush=True)
server.serve_forever()
"""


# What the served page can learn of the console, or do to it.
REACH = """async (console) => {
    const attempt = (promise) => promise.then(() => "done", () => "refused");
    const socket = new WebSocket(`${console.replace("http", "ws")}/api/terminal`);
    const opening = new Promise((yes, no) => Object.assign(socket, { onopen: yes, onerror: no }));
    for (const domain of ["", "localhost", "127.0.0.1"]) {
        document.cookie = `planted${domain}=1; domain=${domain}; path=/`;
    }
    return {
        opener: window.opener,
        referrer: document.referrer,
        stored: localStorage.length + sessionStorage.length,
        read: await attempt(fetch(`${console}/api/programs`)),
        socket: await attempt(opening),
    };
}"""


async def computer(workspace, *words):
    command = [Path(sys.executable).with_name("computer"), "-w", workspace.path, *words]
    process = await asyncio.create_subprocess_exec(
        *command, stdout=PIPE, stderr=STDOUT, stdin=DEVNULL
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output
    return output.decode()


async def opened(page, click):
    async with page.context.expect_page() as opening:
        await click
    return await opening.value


async def test_a_dev_server_outlives_the_page_and_opens_on_its_own_origin(page, url, workspace):
    rows, console = page.locator("#rows"), url.partition("/?")[0]
    await workspace.fs.write_text("server.py", SERVER)
    await computer(workspace, "run", "-d", "--name", "dev", "--", "python3", "server.py", "5173")
    await page.goto(url)
    await expect(page.locator("#program-count")).to_have_text("1")
    await press(page, "Terminal")
    await expect(rows).to_contain_text("is at")
    before = await rows.text_content()
    await page.reload()
    await expect(rows).to_have_text(before)

    hosts = ("127.0.0.1", "localhost")
    cookies = [{"name": "login", "value": "private", "url": f"http://{each}:1"} for each in hosts]
    await page.context.add_cookies(cookies)  # As any other program on this computer may have.
    served = await opened(page, page.get_by_role("link", name=":5173").click())
    await expect(served.locator("body")).to_have_text("connected")
    origin = served.url
    headers = await served.evaluate("fetch('/headers').then((response) => response.text())")
    assert "Host: 5173-" in headers
    assert "private" not in headers and httpx.URL(url).params["token"] not in headers
    nothing = {"opener": None, "referrer": "", "stored": 0, "read": "refused", "socket": "refused"}
    assert await served.evaluate(REACH, console) == nothing
    planted = [each for each in await page.context.cookies() if each["name"] != "login"]
    assert {each["domain"] for each in planted} == {httpx.URL(origin).host}
    assert (await served.goto(origin.replace("5173-", "5173-0"))).status == 403

    printed = rows.get_by_text("http://localhost:5173/start")
    linked = await opened(page, printed.click(modifiers=["Control"]))
    await expect(linked).to_have_url(f"{origin}start?a=b")

    await press(page, "Stop")
    await confirm(page, "Stop")
    await expect(page.locator("#terminal-status")).to_have_text("dev has ended")
    await expect(page.locator("#ports a")).to_have_count(0)
    await served.goto(origin)
    await expect(served.locator("body")).to_contain_text("Nothing is listening on port 5173")


async def test_the_consoles_own_shells_last_as_long_as_it_does(page, workspace):
    rows, enter = page.locator("#rows"), partial(enter_line, page)
    await workspace.fs.write_text("server.py", SERVER)
    await (await workspace.branch("try")).close()
    async with serve(workspace) as url:
        await page.goto(url)
        await press(page, "Terminal")
        await enter("python3 server.py 8000")
        await expect(rows).to_contain_text("is at")
        before = await rows.text_content()
        await press(page, "New shell")
        await enter("vim -u NONE -c 'normal ihello' note")
        await expect(rows).to_contain_text(re.compile("^hello~"))
        await page.reload()
        await expect(rows).to_contain_text(re.compile("^hello~"))
        await enter(":wq")
        await eventually(lambda: workspace.fs.exists("note"))

        await page.select_option("#branch", "try")
        await expect(page).to_have_url(re.compile("branch=try"))
        await expect(page.locator("#new-shell")).to_be_visible()
        await expect(page.locator("#programs button")).to_have_count(0)
        await page.go_back()
        await expect(page.locator("#branch")).to_have_value("main")
        await expect(page.locator("#programs button")).to_have_text(["shell", "shell-2"])
        await press(page, "shell")
        await expect(rows).to_have_text(before)
        await expect(page.locator("#ports a")).to_have_text([":8000"])

        # A second, smaller page takes the size. The first follows, until it is typed in.
        await press(page, "shell-2")
        await expect(rows).to_contain_text("vim -u NONE")
        tall = await rows.locator("> div").count()
        other = await page.context.new_page()
        await other.set_viewport_size({"width": 800, "height": 400})
        await other.goto(url)
        await press(other, "Terminal")
        await press(other, "shell-2")
        await enter_line(other, "echo both-$((1+1))")
        await expect(rows).to_contain_text("both-2")
        assert await rows.locator("> div").count() < tall
        await enter("echo lines=$(tput lines)")
        await expect(other.locator("#rows")).to_contain_text(f"lines={tall}")
        assert await running(workspace, "python3")
    await until_none(workspace, "python3")


async def test_listing_starts_no_machine_and_a_missing_program_is_named(url, workspace):
    async with authorized(url) as api:
        listed = (await api.get("/api/programs")).json()
        assert listed == {"terminal": True, "lasting": True, "programs": [], "ports": []}
        missing = await api.delete("/api/programs", params={"name": "dev"})
        assert (missing.status_code, "named dev" in missing.text) == (404, True)
        assert "0 rows" in (await api.post("/api/programs", json={"rows": 0})).text
    assert "No machine is up" in await computer(workspace, "status")
