"""Debian's docker-registry, on loopback."""

import contextlib
import http.client
import http.server
import json
import shutil
import socket
import subprocess
import threading
import time

import httpx

from tests.support import need


class Registry:
    """Registries with one `storage` hold the same images. `settings` go in its configuration."""

    def __init__(self, folder, storage=None, tls=None, **settings):
        need(shutil.which("docker-registry"), "docker-registry")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = free.getsockname()
        self.host = f"127.0.0.1:{self.address[1]}"
        self.folder, self.storage = folder, storage or folder / "storage"
        self._settings = settings | {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": self.host, "tls": tls or {}},
        }

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        (config := self.folder / "config.yml").write_text(json.dumps(self._settings))
        with open(self.folder / "log", "wb") as log:
            command = ["docker-registry", "serve", config]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        while self._process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(self.address):
                    return self
            time.sleep(0.02)
        raise RuntimeError((self.folder / "log").read_text())

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def push(self, name, image):
        """Returns the reference."""
        repository, tag = name.split(":")
        base = f"http://{self.host}/v2/{repository}"
        with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
            for digest, data in image.blobs.items():
                if data.startswith(b'{"schemaVersion"'):
                    url = f"{base}/manifests/{tag if digest == image.top['digest'] else digest}"
                    headers = {"Content-Type": json.loads(data)["mediaType"]}
                else:
                    place = client.post(f"{base}/blobs/uploads/").headers["Location"]
                    url, headers = f"{place}&digest={digest}", {}
                client.put(url, content=data, headers=headers).raise_for_status()
        return f"{self.host}/{name}"


class Server(http.server.ThreadingHTTPServer):
    """Answers each request with `answer(request)`, and keeps the requests.

    An answer is a status, headers and a body. A Content-Length of its own may exceed the body's.
    """

    def __init__(self, answer):
        requests = self.requests = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                requests.append(self)
                status, headers, body = answer(self)
                self.send_response(status)
                for name, value in ({"content-length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body)

            do_HEAD = do_POST = do_GET

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


def relayed(request, registry):
    """What the registry answers to this request."""
    connection = http.client.HTTPConnection(registry.host, timeout=30)
    with contextlib.closing(connection):
        connection.request(request.command, request.path, headers=dict(request.headers))
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return response.status, headers, response.read()
