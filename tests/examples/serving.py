"""Loopback sites for agents to visit, and the examples run as their users run them."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import uvicorn

from tests.assets.programs import free_ports
from tests.support import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


class Site:
    """Serves `pages`: path -> HTML, or (status, headers, body), or a function of the request."""

    def __init__(self, pages=()):
        self.pages = dict(pages)
        self.visits = []
        self.connections = 0
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.server.site = self
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.host}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.server.shutdown()
        self.server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        self.server.site.connections += 1
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.site.visits.append(self.path)
        page = self.server.site.pages.get(self.path.partition("?")[0], (404, {}, "Not here"))
        page = page(self) if callable(page) else page
        status, headers, body = (200, {}, page) if isinstance(page, str) else page
        self.send_response(status)
        for name, value in ({"Content-Type": "text/html; charset=utf-8"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


def environment(**variables):
    ours = ("OPENAI_", "COMPUTER_", "BROWSER_", "RECIPE_")
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | variables


def run_example(name, **variables):
    """Run an example that is expected to stop by itself."""
    command = [sys.executable, EXAMPLES / name / "app.py"]
    env = environment(**variables)
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


@contextlib.asynccontextmanager
async def started_example(name, cwd, **variables):
    """An example's process, and a client for it."""
    [port] = free_ports(1)
    env = environment(PORT=str(port), **variables)
    with subprocess.Popen(
        [sys.executable, EXAMPLES / name / "app.py"], cwd=cwd, env=env
    ) as process:
        try:
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=90) as client:

                async def listening():
                    assert process.poll() is None
                    with contextlib.suppress(httpx.ConnectError):
                        return await client.get("/openapi.json")

                await eventually(listening, 60)
                yield process, client
        finally:
            process.terminate()
            try:
                await asyncio.to_thread(process.wait, 30)
            finally:
                process.kill()


@contextlib.asynccontextmanager
async def served(make_app):
    """A client for the app that `make_app(url)` makes, served on loopback by this process."""
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    # uvicorn does not close a connection that arrives just as it stops, and would wait on it.
    options = {"log_level": "warning", "timeout_graceful_shutdown": 5}
    server = uvicorn.Server(uvicorn.Config(make_app(url), port=port, **options))
    task = asyncio.create_task(server.serve())
    try:
        await eventually(lambda: server.started)
        async with httpx.AsyncClient(base_url=url, timeout=90) as client:
            yield client
    finally:
        server.should_exit = True
        await task
