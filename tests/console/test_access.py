"""Who may ask, and the `computer serve` process."""

import asyncio
import contextlib
import re
import signal
import socket
import sys
from pathlib import Path

import httpx
import pytest
from playwright.async_api import expect

from computer_host import Workspace
from computer_host.console import serve
from computer_host.console.server import _listen
from tests.console.browsing import downloaded, follow
from tests.console.steps import png, write_step


async def test_every_route_needs_the_token(api, stranger):
    paths = (await api.get("/openapi.json")).json()["paths"]
    routes = [(method, re.sub("{.*}", "1", path)) for path in paths for method in paths[path]]
    assert ("get", "/api/files") in routes
    for method, path in [*routes, ("get", "/openapi.json")]:
        for params in {}, {"token": "wröng"}, {"token": ""}:
            response = await stranger.request(method, path, params=params)
            assert response.status_code == 401, (method, path)
    assert (await stranger.get("/static/%2e%2e/guard.py")).status_code == 404
    assert (await api.get("/docs")).status_code == 404


async def test_token_by_query_or_header_and_never_by_cookie(url, stranger):
    token, port = httpx.URL(url).params["token"], httpx.URL(url).port
    for options in {"params": {"token": token}}, {"headers": {"Authorization": f"Bearer {token}"}}:
        assert (await stranger.get("/api/files", **options)).json()["path"] == "/workspace"
    cookie = {"Cookie": f"computer_token_{port}={token}"}
    assert (await stranger.get("/api/files", headers=cookie)).status_code == 401


async def test_the_page_holds_nothing_and_sets_no_cookie(url, stranger):
    page = await stranger.get(url)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "set-cookie" not in page.headers
    assert (await stranger.get("/")).text == page.text
    assert (await stranger.get("/api/files")).status_code == 401
    # The page would keep an earlier start's token in place of the right one, for every tab.
    assert (await stranger.get("/?token=stale")).status_code == 401


@pytest.fixture
async def neighbour():
    """Another server on this host: its address, and the requests that it got."""
    heard = []

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            heard.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Next door")

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    with contextlib.closing(server):
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heard


async def test_a_browser_gives_another_port_nothing(neighbour, page, url, workspace, stranger):
    (next_door, heard), home = neighbour, url.partition("/?")[0]
    name, detail = "it's 100%.png", page.locator("#detail")
    await write_step(workspace, {name: png(7), "secret": "canary", "song.wav": ""})
    await page.goto(home)
    await expect(page.locator("#banner")).to_contain_text("has no token")
    await page.goto(url)
    await page.get_by_text(name).click()
    await page.reload()
    second = await page.context.new_page()
    await second.goto(page.url)
    for tab in page, second:
        await expect(tab.locator("#detail img")).to_have_js_property("naturalWidth", 7)
        assert await downloaded(tab, tab.locator("#detail").get_by_text("Download")) == png(7)
    signed = await detail.locator("img").get_attribute("src")
    await page.get_by_text("song.wav").click()
    async with page.context.expect_page() as opened:
        await follow(detail, "Open")
    await expect((await opened.value).locator("video")).to_be_attached()

    for tab in second, await opened.value:
        await tab.evaluate("address => { location = address }", f"{next_door}/api/files/content")
        await expect(tab.locator("p")).to_have_text("Next door")
    assert await page.context.cookies() == []
    visits = [each for each in heard if each.startswith("GET /api/")]
    assert len(visits) == 2
    assert not re.search(r"(?im)^(cookie|referer|authorization):|token|signature", "".join(visits))

    # Even an address that leaks gives no other file, no other branch, and no way to write.
    assert (await stranger.get(signed)).content == png(7)
    signature = signed[signed.index("&signature=") :]
    for method, address in (
        ("PUT", signed),
        ("GET", f"{signed}&path=secret"),
        ("GET", signed.replace(signature, f"&branch=main{signature}")),
        ("GET", signed.replace("files/content", "history")),
        ("GET", f"/api/files/content?path=secret{signature}"),
    ):
        assert (await stranger.request(method, address)).status_code == 401, (method, address)


async def test_a_tab_that_was_left_open_takes_the_next_token(page, workspace):
    await workspace.fs.write_text("a", "text")
    async with serve(workspace) as first:
        await page.goto(f"{first}#files//workspace/a")
        link = page.locator("#detail").get_by_role("link", name="Download")
        stale = await link.get_attribute("href")
    async with serve(workspace, port=httpx.URL(first).port) as second:
        await (await page.context.new_page()).goto(second)
        await expect(link).not_to_have_attribute("href", stale)
        assert await downloaded(page, link) == b"text"


async def test_other_origins_and_hosts_are_refused(url, api):
    port = httpx.URL(url).port
    for headers in (
        {"Origin": "https://elsewhere.test"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Host": f"elsewhere.test:{port}"},
    ):
        assert (await api.get("/api/files", headers=headers)).status_code == 403, headers
    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert (await api.get("/api/files", headers=own)).status_code == 200


async def test_a_port_in_use_is_named(url, workspace):
    port = httpx.URL(url).port
    with pytest.raises(OSError, match=f"cannot listen on port {port}"):
        async with serve(workspace, port=port):
            pass


def test_a_body_does_not_wait_for_its_headers_to_be_acknowledged():
    with _listen(0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_the_command_stops_with_streams_open(tmp_path, number):
    program, pipe = Path(sys.executable).with_name("computer"), asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(
        program, "-w", tmp_path / "w.db", "serve", "--port", "0", stdout=pipe, stderr=pipe
    )
    try:
        line = (await server.stdout.readline()).decode()
        base_url, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+)/\?token=(\S+)\n", line).groups()
        options = {"base_url": base_url, "params": {"token": token}, "trust_env": False}
        command = {"command": "echo kept > a.txt; echo up; sleep 600"}
        async with (
            httpx.AsyncClient(timeout=60, **options) as client,
            client.stream("GET", "/api/events"),
            client.stream("POST", "/api/exec", json=command) as running,
        ):
            lines = running.aiter_lines()
            while "stdout" not in await anext(lines):
                pass
            server.send_signal(number)
            _, errors = await asyncio.wait_for(server.communicate(), 30)
        assert (server.returncode, errors) == (0, b"")
    finally:
        if server.returncode is None:
            server.kill()
            await server.wait()
    async with Workspace(tmp_path / "w.db", backends=[]) as ws:
        assert await ws.fs.read_text("a.txt") == "kept\n"
