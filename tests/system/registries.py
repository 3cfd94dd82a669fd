"""Debian's docker-registry, on loopback."""

import json
import shutil
import socket
import subprocess
import time

import httpx

from tests.support import need


class Registry:
    """Registries with one `storage` hold the same images. `settings` go in its configuration."""

    def __init__(self, folder, storage=None, http=None, **settings):
        need(shutil.which("docker-registry"), "docker-registry")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = free.getsockname()
        self.host = f"127.0.0.1:{self.address[1]}"
        self.folder, self.storage = folder, storage or folder / "storage"
        self._settings = settings | {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": self.host, **(http or {})},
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
