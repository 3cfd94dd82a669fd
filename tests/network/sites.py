"""Servers of our own on loopback, under names that only the tests resolve."""

import base64
import contextlib
import gzip
import json
import select
import socket
import socketserver
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

TOKEN = "the-real/t0ken+value"


class Site(SimpleHTTPRequestHandler):
    """Serves a folder, and some paths that misbehave. `server.seen` has each request's headers."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.server.seen.append(dict(self.headers))
        body = b""
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        body += self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen[-1]["body"] = body
        self.answer(b"%d bytes" % len(body))

    def do_GET(self):
        self.server.seen.append(dict(self.headers))
        given, (path, _, query) = self.headers["Authorization"] or "", self.path.partition("?")
        basic = "Basic " + base64.b64encode(f"agent:{TOKEN}".encode()).decode()
        if path == "/echo":
            self.answer(json.dumps({"sent": given}).encode(), X_Sent=given)
        elif path == "/gzip":
            members = gzip.compress(bytes(1 << 20)) + gzip.compress(given.encode())
            self.answer(members[: -9 if query else None], Content_Encoding="gzip")
        elif path == "/earlier":
            self.answer(json.dumps([self.server.seen[0], quote(TOKEN, safe="")]).encode())
        elif path == "/brotli":
            self.answer(given.encode(), Content_Encoding="br")
        elif path == "/redirect":
            self.answer(b"", 302, Location=unquote(query))
        elif path.startswith("/private.git") and given != basic:
            self.answer(b"", 401, WWW_Authenticate='Basic realm="git"')
        else:
            super().do_GET()


class UpstreamProxy(BaseHTTPRequestHandler):
    """A company's proxy, which alone can resolve names. It knows only loopback."""

    def log_message(self, *arguments):
        pass

    def do_CONNECT(self):
        self._relay(int(self.path.rpartition(":")[2]), None)

    def do_GET(self):
        url = urlsplit(self.path)
        self._relay(url.port, f"GET {url.path} HTTP/1.0\r\n\r\n".encode())

    def _relay(self, port, request):
        self.server.seen.append((self.command, self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(OSError):
            server.sendall(request) if request else self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)


class Script(socketserver.BaseRequestHandler):
    """Gives each connection to a function, and closes it with no shutdown first."""

    def __init__(self, *arguments, play):
        with arguments[0] as connection:
            connection.settimeout(30)
            play(connection)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *arguments):
        pass


@contextlib.contextmanager
def serving(handler, context=None, **options):
    with _Server(("127.0.0.1", 0), partial(handler, **options)) as server:
        server.seen = []
        if context:
            wrapping = {"server_side": True, "do_handshake_on_connect": False}
            server.socket = context.wrap_socket(server.socket, **wrapping)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
