"""The places where a daemon can run, each with the way to set it up and to kill it.

$TEST_BACKENDS chooses among them. Docker and Kubernetes are tested only when it names them.
"""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

SECRET = "open-sesame"
CHOSEN = os.environ.get("TEST_BACKENDS", "sandbox,remote,dial-home,podman").split(",")
_AFTER_SET_UP = pytest.mark.timeout(120, func_only=True)


def chosen(*names):
    """Those of these places that are being tested. The first to need the images builds them."""
    return [pytest.param(n, marks=_AFTER_SET_UP) for n in names if n in CHOSEN]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done
    return done.stdout.strip()


def wait_for(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


class Machine:
    """A computerd that the workspace did not start, with mounts and processes of its own."""

    def __init__(self, folder, *, prelude="", **settings):
        folder.mkdir()
        self.log = folder / "log"
        self.env = {
            "PATH": os.environ["PATH"],
            "RPC_CLIENT_SECRET": SECRET,
            "MOUNT_POINT": str(folder / "workspace"),
            "COMPUTER_CACHE_DIR": str(folder / "cache"),
            "COMPUTER_LISTEN": "127.0.0.1",
            "PORT": "0",
        } | {name: str(value) for name, value in settings.items()}
        self._boot = f"{prelude}\nfrom computerd.main import main; main()"
        self.start()

    def start(self):
        isolate = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        isolate += [] if os.geteuid() == 0 else ["--map-root-user"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*isolate, sys.executable, "-c", self._boot], env=self.env, stderr=log
            )

    @property
    def address(self):
        """Waits until it listens."""

        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().partition("listening on ")[2].partition("\n")[0]

        return wait_for(listening)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Engine:
    """`shared` is a folder that both it and the tests see."""

    def __init__(self, name, shared):
        self.name = name
        self.shared = Path(shared)

    def __call__(self, *arguments, **options):
        return output(self.name, *arguments, **options)

    def containers(self, workspace_id):
        label = f"--filter=label=computerd.workspace={workspace_id}"
        return self("ps", "--all", "--quiet", label).split()

    @contextlib.contextmanager
    def running(self, *arguments):
        container = self("run", "--detach", "--network=none", *arguments)
        try:
            yield container
        finally:
            subprocess.run([self.name, "kill", container], capture_output=True)
            self("rm", "--force", container)


@contextlib.contextmanager
def docker_daemon(folder: Path):
    """A dockerd with its own network, mounts, processes and files. Yields its DOCKER_HOST.

    It stands in for Docker Desktop: of this machine's temporary folders, it sees only `folder`.
    """
    host = f"unix://{folder}/docker.sock"
    (folder / "daemon.json").write_text("{}")
    dockerd = ["dockerd", f"--host={host}", f"--data-root={folder}/data"]
    dockerd += [f"--config-file={folder}/daemon.json", "--default-ulimit=nofile=20000:20000"]
    dockerd += ["--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none"]
    isolate = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    script = f"""set -e
        cd {folder}
        for hidden in /run /tmp /var/tmp; do mount -t tmpfs tmpfs $hidden; done
        mkdir -p {folder}; mount --no-canonicalize --bind . {folder}
        "$@" & wait"""
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*isolate, "sh", "-c", script, "sh", *dockerd], stderr=log)

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()
        return not subprocess.run(["docker", "-H", host, "version"], capture_output=True).returncode

    try:
        wait_for(is_up)
        yield host
    finally:
        process.kill()
        process.wait()


def kubectl(*arguments, **options):
    return output("kubectl", "--namespace=computerd", *arguments, **options)


def pods(workspace_id):
    return kubectl("get", "pods", "-o=name", f"-l=computerd/workspace={workspace_id}").split()
