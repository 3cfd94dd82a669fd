"""A download and a `pip install` through the proxy, against the same with the host's network."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from computer_host import Workspace
from computer_host.backends import SandboxBackend

from .file_work import make_inputs
from .harness import MIB, Table, run, scratch, timed

_ADDRESS = "127.0.0.2"  # Commands keep 127.0.0.1 for their own servers.
_MIB = 512


@contextlib.contextmanager
def serving(folder):
    with socket.create_server((_ADDRESS, 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "http.server", "-b", _ADDRESS, "-d", folder, str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as server:
        time.sleep(1)
        yield f"{_ADDRESS}:{port}"
        server.terminate()


async def main(rounds, only):
    table = Table("Through the proxy, against directly")
    with scratch() as folder:
        make_inputs(inputs := Path(folder, "inputs"), ())
        (inputs / "large").write_bytes(os.urandom(MIB) * _MIB)
        with serving(inputs) as host:
            pip = f"pip install -q --no-cache-dir --no-index --trusted-host {host} -t $(mktemp -d)"
            work = {
                f"download {_MIB} MiB": f"curl -fsS --proxytunnel -o /dev/null http://{host}/large",
                "`pip install`": f"{pip} -f http://{host}/ pip",
            }
            table.targets = dict(zip(work, ("2", "1.1"), strict=True))
            backends = [
                SandboxBackend(id="direct", network=True),
                SandboxBackend(id="proxy", network=[host]),
            ]
            async with Workspace(Path(folder, "ws.db"), backends=backends) as ws:
                await ws.ready()
                for number in range(rounds):
                    for row, command in work.items():
                        order = ["direct", "proxy"][:: 1 if number % 2 else -1]
                        took = {each: await timed(run(ws, command, backend=each)) for each in order}
                        table.add(row, "direct", took["direct"] * 1000, " ms")
                        table.add(row, "proxy", took["proxy"] / took["direct"])
    return [table]
