"""SeaweedFS on loopback, which checks signatures and expiry as S3 does."""

import contextlib
import json
import subprocess
import time

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.assets.programs import free_ports, program

KEYS = {"access_key_id": "test-id", "secret_access_key": "test-secret", "region": "us-east-1"}


def bucket(endpoint):
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    return S3Store("shares", endpoint=endpoint, **KEYS, **options)


@contextlib.contextmanager
def s3_server(data):
    """Yields the address of a server with one bucket, `shares`. It keeps its files in `data`."""
    credentials = [{"accessKey": "test-id", "secretKey": "test-secret"}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (data / "ids.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(program("weed"), "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
        *("-master.electionTimeout=1s", "-volume.max=30"),
        *("-s3", "-s3.port.iceberg=0", "-s3.config=ids.json"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        (data / "log").open("w") as log,
        subprocess.Popen(command, cwd=data, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 90
            while True:
                try:
                    bucket(url).put("1-not-ours/keep.txt", b"x")  # This makes the bucket too.
                    break
                except (BaseError, OSError):
                    alive = server.poll() is None and time.monotonic() < deadline
                    assert alive, (data / "log").read_text()[-3000:]
                    time.sleep(0.2)
            yield url
        finally:
            server.kill()
