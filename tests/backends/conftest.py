import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from computer_host import Workspace
from computer_host.backends import (
    ContainerBackend,
    KubernetesBackend,
    RemoteBackend,
    SandboxBackend,
)
from scripts import test_images
from tests import internals
from tests.backends import places
from tests.backends.places import SECRET, Engine, Machine, chosen, free_port, kubectl
from tests.support import need


@pytest.fixture(scope="session")
def images():
    if on_the_node := os.environ.get("TEST_CLUSTER_IMAGES"):
        return test_images.Images(**json.loads(on_the_node))
    need(os.geteuid() == 0, "root, to build images")
    need(shutil.which("podman") and shutil.which("debootstrap"), "podman and debootstrap")
    return test_images.build()


@pytest.fixture(scope="session")
def podman(images, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in test_images.podman_environment().items():
            patch.setenv(name, value)
        yield Engine("podman", tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session")
def docker(images):
    need(shutil.which("dockerd"), "dockerd")
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        places.docker_daemon(Path(folder)) as host,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("DOCKER_HOST", host)
        archive = f"{folder}/images.tar"
        test_images.podman("save", "--multi-image-archive", "-o", archive, *vars(images).values())
        (engine := Engine("docker", folder))("load", "--input", archive)
        yield engine


@pytest.fixture(params=chosen("podman", "docker"))
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def kubernetes(images, tmp_path_factory):
    """Makes backends that have only the rights that deploy/ grants."""
    deploy = test_images.ROOT / "deploy"
    kubectl("apply", "-f", deploy / "rbac.yaml", "-f", deploy / "network-policy.yaml")
    places.wait_for(lambda: "default" in kubectl("get", "serviceaccounts"))
    config = json.loads(kubectl("config", "view", "--raw", "-o=json"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", "computer-host")}
    (path := tmp_path_factory.mktemp("kubernetes") / "config").write_text(json.dumps(config))
    return functools.partial(
        KubernetesBackend, image=images.users, namespace="computerd", kubeconfig=path
    )


@pytest.fixture
def certificate(tmp_path):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    paths = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ("-addext", "subjectAltName=IP:127.0.0.1")
    places.output(*request.split(), *names, "-out", paths[0], "-keyout", paths[1])
    return paths


@pytest.fixture
def machine(tmp_path):
    """Starts a daemon with the given settings."""
    started = []

    def start(**settings):
        started.append(Machine(tmp_path / f"machine-{len(started)}", **settings))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def options():
    """The backend's, for a test to override with `parametrize`."""
    return {}


@pytest.fixture(params=chosen("sandbox", "remote", "dial-home", "podman", "docker", "kubernetes"))
def place(request, machine, options):
    """A `backend`, and `replace(ws)`, which destroys its daemon as a crash would."""
    name = request.param
    if name == "sandbox":
        backend = SandboxBackend(**options)

        def replace(ws):
            os.kill(internals.holder_pid(ws), signal.SIGKILL)

    elif name == "kubernetes":
        backend = request.getfixturevalue(name)(**options)

        def replace(ws):
            kubectl("delete", *places.pods(ws.id), "--force", "--grace-period=0")

    elif name in ("podman", "docker"):
        engine = request.getfixturevalue(name)
        backend = ContainerBackend(request.getfixturevalue("images").users, engine=name, **options)

        def replace(ws):
            subprocess.run([name, "kill", *engine.containers(ws.id)], capture_output=True)

    else:
        url = f"ws://127.0.0.1:{(port := free_port())}"
        if name == "remote":
            daemon, backend = machine(PORT=port), RemoteBackend(url, secret=SECRET, **options)
        else:
            daemon = machine(COMPUTER_HOST_URL=f"{url}/ws")
            backend = RemoteBackend(listen=url, secret=SECRET, **options)

        def replace(ws):
            daemon.kill()
            daemon.start()

    return SimpleNamespace(backend=backend, replace=replace)


@pytest.fixture
async def ws(tmp_path, place):
    """A workspace in each place, with a sandbox beside it that has the id "other"."""
    backends = [place.backend, SandboxBackend(id="other")]
    async with Workspace(tmp_path / "ws.db", backends=backends) as workspace:
        yield workspace
        await workspace.sync()
        assert await workspace.check() == []
