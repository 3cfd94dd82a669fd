"""A small server for local links when nothing else serves them. It needs no extra."""

import contextlib
import os
import secrets
import socketserver
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Final
from urllib.parse import unquote

from ..lowlevel.held_files import hold, read_held
from .asset import ShareError
from .folder import Folder

MOUNT: Final = "/shares"
_SWEEP_EVERY: Final = 2.0
_LINGER: Final = 300.0  # So that a link which has just expired says so, and does not just fail.

_servers: dict[Path, "_Server"] = {}
_servers_lock = threading.Lock()


def announce(folder: Folder, base_url: str) -> contextlib.AbstractContextManager[None]:
    """Tell every process, for the length of the block, where this folder is served."""
    folder.make()
    return hold(folder.path / f"server.{time.time_ns()}.{secrets.token_hex(4)}", base_url)


def announced(folder: Folder) -> str | None:
    """The address of the newest server that has announced itself and is still alive."""
    return next(filter(None, map(read_held, sorted(folder.path.glob("server.*"))[::-1])), None)


def serve_in_thread(folder: Folder) -> str:
    """Serve the folder from this process until its last link expires, and return the address."""
    with _servers_lock:
        if folder.path not in _servers:
            server = _servers[folder.path] = _Server(folder)
            threading.Thread(target=_run_thread, args=[server], name="shares", daemon=True).start()
        return _servers[folder.path].url


def serve_in_background(folder: Folder) -> tuple[str, int]:
    """Start a process that serves the folder until its last link expires: its address and id."""
    program = f"from {__name__} import _run_process; _run_process()"
    with subprocess.Popen(
        [sys.executable, "-P", "-c", program, folder.path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        text=True,
    ) as starter:
        said = starter.communicate()[0].strip()
    if starter.returncode:
        raise ShareError(f"could not start a server for the link: {said}")
    url, pid = said.split()[-2:]
    return url, int(pid)


def _run_thread(server: "_Server") -> None:
    with server:
        while True:
            server.serve_until_empty()
            with _servers_lock:
                if not server.folder.sweep():  # A link may have been made since the last look.
                    del _servers[server.folder.path]
                    return


def _run_process() -> None:
    server = _Server(Folder(Path(sys.argv[1])))
    if pid := os.fork():
        print(server.url, pid)
        return
    os.chdir("/")
    while True:
        with announce(server.folder, server.url):
            for output in (1, 2):  # The starter reads these until they close, then gives the link.
                os.dup2(0, output)
            server.serve_until_empty()
        if not server.folder.sweep():  # A link may have been made as the announcement ended.
            return


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128
    timeout = _SWEEP_EVERY

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        # The same port as last time, if it is free, brings earlier links back to life.
        port_file = folder.path / "port"
        try:
            super().__init__(("127.0.0.1", int(port_file.read_text())), _Handler)
        except (OSError, ValueError):
            super().__init__(("127.0.0.1", 0), _Handler)
            if not port_file.exists():
                port_file.write_text(str(self.server_address[1]))
        self.url = f"http://127.0.0.1:{self.server_address[1]}{MOUNT}"

    def serve_until_empty(self) -> None:
        needed_at = time.monotonic()
        while self.folder.path.exists() and time.monotonic() < needed_at + _LINGER:
            until = time.monotonic() + _SWEEP_EVERY
            while time.monotonic() < until:
                self.handle_request()
            if self.folder.sweep():
                needed_at = time.monotonic()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        key = unquote(path).removeprefix(f"{MOUNT}/")
        answer = self.server.folder.answer(self.command, key, query, self.headers["Range"] or "")
        with contextlib.closing(answer), contextlib.suppress(ConnectionError):
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.writelines(answer.body())

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Links are secrets, so requests are not logged."""
