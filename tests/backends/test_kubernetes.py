import asyncio
import contextlib
import json
import shutil
import ssl

import pytest

from computer_host import BackendError, Workspace
from computer_host._exec.limits import Limits
from computer_host.backends import KubernetesBackend, cluster, pods
from tests import internals
from tests.backends import places
from tests.backends.places import chosen, kubectl
from tests.examples.serving import Site
from tests.support import eventually, run

# All that a client asks of an API server when it opens.
VERSION = {"/version/": json.dumps({"gitVersion": "v1.33.0"})}


@pytest.fixture(params=chosen("kubernetes"))
def workspace(request, tmp_path):
    backend = request.getfixturevalue(request.param)

    def make(name="ws", **options):
        return Workspace(tmp_path / f"{name}.db", backends=[backend(**options)])

    return make


def container(**settings):
    return {"spec": {"containers": [{"name": "computerd", **settings}]}}


async def gone(*kinds):
    await eventually(lambda: asyncio.to_thread(lambda: not kubectl("get", ",".join(kinds))), 90)


async def test_ten_workspaces_at_once(workspace):
    async def work(ws, number):
        await ws.fs.write_text("number", f"{number}\n")
        await run(ws, "cat number number >twice; hostname >pod")
        assert await ws.fs.read_text("twice") == f"{number}\n" * 2
        return await ws.fs.read_text("pod")

    async with contextlib.AsyncExitStack() as stack:
        ten = [
            await stack.enter_async_context(workspace(str(number), connect=connect))
            for number, connect in enumerate(["address", "port-forward"] * 5)
        ]
        assert len(set(await asyncio.gather(*map(work, ten, range(10))))) == 10
    await gone("pods", "secrets")


async def test_a_pod_has_no_privileges_and_shows_no_secret(workspace):
    template = {
        "metadata": {"labels": {"team": "a"}},
        "spec": {"securityContext": {"runAsUser": 7}},
    }
    async with workspace(id="own", template=template, memory="200m", cpus=0.5) as ws:
        assert await run(ws, "id -u | tee id; grep -c fuse /proc/mounts || true") == "7\n0\n"
        assert (await ws.exec("ls /var/run/secrets")).exit_code == 2
        pod = json.loads(manifest := kubectl("get", *places.pods(ws.id), "-o=json"))
        assert internals.daemon_secret(ws) not in manifest
        assert pod["metadata"]["labels"]["team"] == "a"
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        assert limits == {"cpu": "500m", "memory": str(200 << 20)}


async def test_fuse_where_it_is_allowed(workspace):
    async with workspace(mount="fuse") as ws:
        with pytest.raises(BackendError, match=r"violates PodSecurity.*privileged"):
            await ws.ready()
        label = ("label", "--overwrite", "namespace/computerd")
        kubectl(*label, "pod-security.kubernetes.io/enforce=privileged")
        try:
            assert "fuse.computerd" in await run(ws, "cat /proc/mounts")
            assert (await ws.exec("mount -t tmpfs none /mnt")).exit_code == 32
        finally:
            kubectl(*label, "pod-security.kubernetes.io/enforce=baseline")


@pytest.mark.parametrize("connect", ["address", "port-forward"])
async def test_a_pod_that_is_deleted_flushes_first(workspace, connect):
    async with workspace(connect=connect) as ws:
        await run(ws, "(trap 'echo flushed >last; exit' TERM; touch ready; sleep 300 & wait) &")
        await eventually(lambda: ws.fs.exists("ready"))
        await asyncio.to_thread(kubectl, "delete", *places.pods(ws.id))
        result = await ws.exec("cat last")
        assert (result.stdout, result.restarted) == ("flushed\n", True)


async def test_why_there_is_no_pod_is_named(workspace, images):
    never = container(imagePullPolicy="Never")
    for options, complaint in (
        ({"cpus": 4000, "start_timeout": 5}, "cannot be scheduled.*Insufficient cpu"),
        ({"image": "localhost/absent:1", "template": never}, "cannot get its image"),
        ({"image": images.base}, "no computerd on its PATH"),
        ({"namespace": "default"}, "forbidden"),
        ({"template": container(args=["--port=x"])}, "(?s)exited with 2.*--port must be"),
    ):
        async with workspace(**options) as ws:
            with pytest.raises(BackendError, match=complaint):
                await ws.exec("true")
    await gone("pods")


async def test_running_out_of_memory_is_named(workspace):
    async with workspace(memory="160m") as ws:
        result = await ws.exec("perl -e '$x .= 1 x 1e6 while 1'")
        assert "out of memory (the limit is 160 MiB)" in result.stderr


async def test_the_pod_of_a_host_that_crashed_is_cleared_away(workspace):
    hasty = container(env=[{"name": "COMPUTER_HOST_TIMEOUT", "value": "8"}])
    async with workspace("crashed", id="own", template=hasty) as crashed, workspace() as ws:
        await run(crashed, "true")
        internals.abandon_daemon(crashed)
        stopped = ("wait", "--for=jsonpath={.status.phase}=Succeeded", *places.pods(crashed.id))
        await asyncio.to_thread(kubectl, *stopped, "--timeout=60s")
        await ws.ready()
        await eventually(lambda: not places.pods(crashed.id))


def test_a_template_changes_only_what_it_names():
    template = container(env=[{"name": "FUSE_MOUNT", "value": "shim"}], securityContext=None)
    template["spec"] |= {"restartPolicy": "Always", "tolerations": [{"key": "gpu"}]}
    spec = pods.manifest("p", "w", "i", "auto", Limits(None, None, None), template)["spec"]
    (daemon,) = spec["containers"]
    env = {each["name"]: each.get("value") for each in daemon["env"]}
    assert (env["FUSE_MOUNT"], env["MOUNT_POINT"], daemon["image"]) == ("shim", "/workspace", "i")
    assert "securityContext" not in daemon
    assert (spec["restartPolicy"], spec["tolerations"]) == ("Never", [{"key": "gpu"}])


def test_a_template_may_mount_one_volume_twice():
    mounts = [{"name": "cache", "mountPath": f"/{each}", "subPath": each} for each in "ab"]
    template = container(volumeMounts=[*mounts, {"mountPath": "/var/tmp", "name": "disk"}])
    spec = pods.manifest("p", "w", "i", "auto", Limits(None, None, None), template)["spec"]
    mounted = {each["mountPath"]: each["name"] for each in spec["containers"][0]["volumeMounts"]}
    assert mounted == {"/workspace": "workspace", "/var/tmp": "disk", "/a": "cache", "/b": "cache"}


def test_an_init_container_that_fails_is_named():
    status = {
        "phase": "Failed",
        "initContainerStatuses": [
            {"name": "first", "state": {"terminated": {"exitCode": 0}}},
            {"name": "second", "state": {"terminated": {"exitCode": 3}}},
        ],
        "containerStatuses": [
            {"name": "computerd", "state": {"waiting": {"reason": "PodInitializing"}}}
        ],
    }
    limits = Limits(None, None, None)
    assert "second exited with 3" in pods.why_dead({"status": status}, limits)
    assert pods.why_dead({"status": status | {"phase": "Pending"}}, limits) is None


def kubeconfig(path, **servers):
    """Each context has a namespace of its own name, and the first is the current one."""
    contexts = {name: {"cluster": name, "user": "u", "namespace": name} for name in servers}
    config = {
        "clusters": [{"name": name, "cluster": {"server": url}} for name, url in servers.items()],
        "users": [{"name": "u", "user": {"token": "none"}}],
        "contexts": [{"name": name, "context": context} for name, context in contexts.items()],
        "current-context": next(iter(servers)),
    }
    path.write_text(json.dumps(config))
    return str(path)


@pytest.fixture
def account(tmp_path, monkeypatch):
    """The folder of the host's service account, which is not yet there."""
    monkeypatch.setattr(cluster, "_SERVICE_ACCOUNT", tmp_path / "account", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "account"


async def test_each_backend_gets_the_cluster_and_namespace_that_it_names(tmp_path, account):
    with Site(VERSION) as usual, Site(VERSION) as other:
        kubeconfig(tmp_path / "config", usual=usual.url, other=other.url)
        opened = [await cluster.Cluster.open(None, None, name) for name in ("other", None)]
        for each in opened:
            await each.call("GET", "pods")
    assert usual.visits[-1:] == ["/api/v1/namespaces/usual/pods"]
    assert other.visits[-1:] == ["/api/v1/namespaces/other/pods"]
    assert not any(each.is_inside for each in opened)  # Although the host is in some pod.


async def test_a_host_in_a_pod_uses_its_own_namespace(account, certificate, monkeypatch):
    account.mkdir()
    shutil.copy(certificate[0], account / "ca.crt")
    (account / "token").write_text("none")
    (account / "namespace").write_text("team")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    site = Site(VERSION)
    site.server.socket = context.wrap_socket(site.server.socket, server_side=True)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", site.host.partition(":")[2])
    with site:
        own = await cluster.Cluster.open(None, None, None)
        assert (own.namespace, own.is_inside) == ("team", True)
        with pytest.raises(BackendError, match="check the kubeconfig"):
            await cluster.Cluster.open(None, None, "elsewhere")


async def test_a_server_error_keeps_its_reason(tmp_path, account):
    trouble = (500, {}, json.dumps({"message": "failed calling webhook"}))
    with Site(VERSION | {"/api/v1/namespaces/c/pods": trouble}) as site:
        opened = await cluster.Cluster.open(None, kubeconfig(tmp_path / "c", c=site.url), None)
        with pytest.raises(OSError, match="answered 500: failed calling webhook"):
            await opened.call("GET", "pods")


async def test_a_missing_cluster_is_named(tmp_path):
    path = kubeconfig(tmp_path / "config", c=f"http://127.0.0.1:{places.free_port()}")
    backend = KubernetesBackend("computerd", kubeconfig=path)
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        with pytest.raises(BackendError, match="could not reach a Kubernetes cluster"):
            await ws.ready()


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("pull QPS exceeded", None),
        ("unexpected status code 429 Too Many Requests", None),
        ('failed to resolve reference "registry.example/a:1": not found', "cannot get its image"),
    ],
)
async def test_a_busy_cluster_is_waited_for(
    tmp_path, account, machine, monkeypatch, message, complaint
):
    """The API server is scripted. It creates the pod but loses its answer, and then pulls fail."""
    monkeypatch.setattr(pods, "PORT", port := places.free_port())
    states = [
        {"waiting": {"reason": r, "message": message}} for r in ("ErrImagePull", "ImagePullBackOff")
    ]
    posts = [(503, "try again"), (409, 'pods "computerd" already exists')]

    def answer(request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if request.command == "POST" and request.path.endswith("/secrets"):
            machine(PORT=port, RPC_CLIENT_SECRET=json.loads(body)["stringData"]["secret"])
        elif request.command == "POST":
            status, text = posts.pop(0)
            return status, {}, json.dumps({"message": text})
        state = states.pop(0) if states and request.command == "GET" else {"running": {}}
        status = {
            "podIP": "127.0.0.1",
            "containerStatuses": [{"name": "computerd", "state": state}],
        }
        return json.dumps({"metadata": {"uid": "u"}, "status": status})

    class Routes(dict):
        def get(self, path, default):
            return super().get(path, answer)

    states[:0] = [{}, {}]  # For the look at the pod that exists, and the list of abandoned ones.
    with Site() as site:
        site.pages, handler = Routes(VERSION), site.server.RequestHandlerClass
        for method in ("do_POST", "do_DELETE"):
            monkeypatch.setattr(handler, method, handler.do_GET, raising=False)
        path = kubeconfig(tmp_path / "config", c=site.url)
        backend = KubernetesBackend(
            "registry.example/a:1", id="own", kubeconfig=path, connect="address"
        )
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            if complaint:
                with pytest.raises(BackendError, match=complaint):
                    await ws.ready()
            else:
                assert await run(ws, "echo ran") == "ran\n"
    assert (posts, len(states)) == ([], 1 if complaint else 0)
