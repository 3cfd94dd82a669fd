"""Images from a real registry on loopback, and from servers that stand in front of it."""

import asyncio
import base64
import json
import random
import ssl
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest

from computer_host import SystemImageError, Workspace
from computer_host._system import cache, download, logins
from computer_host._system.references import Reference
from tests.system.images import Image, Index, file, tar
from tests.system.registries import Registry, Server, relayed

pytestmark = pytest.mark.usefixtures("home")

NOISE = random.Random(0).randbytes(300_000)  # Its digest is in test ids, which workers compare.
IMAGE = Image(tar(file("etc/noise", NOISE)), tar(file("etc/issue", "hello")), Env=["A=b"])
LAYER = IMAGE.layers[0]["digest"]
LOGIN = base64.b64encode(b"user:pass:word").decode()
HTPASSWD = (
    "user:$2y$04$9C7nhlztJkzvbG/EozzRbO.eqT0Xg.nwPsp7SjgmggBWbnXlJU.DW"  # bcrypt, of that password.
)


@pytest.fixture(scope="module", autouse=True)
def pushed(registry):
    return registry.push("team/app:1", IMAGE)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(download, "_PAUSES", (0, 0))


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    paths = [str(tmp_path_factory.mktemp("keys") / name) for name in ("ca.crt", "key")]
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", paths[0], "-keyout", paths[1]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    return paths


def save(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings))


async def install(ws, source, **options):
    done = await ws.install_system(source, **options)
    assert await ws.root.read_bytes("/etc/noise") == NOISE
    return done


def of_layer(server):
    return [each for each in server.requests if LAYER in each.path]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("debian", "docker.io/library/debian:latest"),
        ("debian:12", "docker.io/library/debian:12"),
        ("index.docker.io/debian", "docker.io/library/debian:latest"),
        ("team/a_b.c--d:V1.2", "docker.io/team/a_b.c--d:V1.2"),
        ("localhost/x", "localhost/x:latest"),
        ("[::1]:5000/a/b/c:1", "[::1]:5000/a/b/c:1"),
        (f"example.com/x:1@{LAYER}", f"example.com/x@{LAYER}"),
        *(
            (bad, None)
            for bad in ("Debian", "a b", "x:", "x@sha256:1", "a/../b", "u@h.com/x", "x\n")
        ),
    ],
)
def test_references(text, meant):
    if meant:
        assert str(Reference.parse(text)) == meant
    else:
        with pytest.raises(SystemImageError, match="no image's name"):
            Reference.parse(text)


def test_docker_hubs_login_is_found_under_its_old_name(home):
    save(home / ".docker/config.json", {"auths": {"https://index.docker.io/v1/": {"auth": LOGIN}}})
    assert logins.find(Reference.parse("debian")).secret == "pass:word"
    assert logins.find(Reference.parse("example.com/debian")) is None


async def test_a_second_workspace_downloads_nothing(files, registry, tmp_path, home):
    seen = []
    with Server(lambda request: relayed(request, registry)) as front:
        done = await install(files, source := f"{front.host}/team/app:1", progress=seen.append)
        assert (done.system.digest, done.system.env) == (IMAGE.top["digest"], {"A": "b"})
        total = sum(each["size"] for each in IMAGE.layers)
        assert done.downloaded_bytes == total
        assert {(it.kind, it.bytes) for it in seen} >= {("download", total), ("unpack", total)}
        front.requests.clear()
        async with Workspace(tmp_path / "second.db", backends=[]) as second:
            assert (await install(second, source)).downloaded_bytes == 0
            await install(second, f"{front.host}/team/app@{done.system.digest}")
        assert [each.command for each in front.requests] == ["HEAD"]
        (home / ".cache/computerd/layers" / LAYER.replace(":", "-")).write_text("damaged")
        assert (await install(files, source)).downloaded_bytes == IMAGE.layers[0]["size"]
    assert not (await install(files, source)).changed  # The registry has gone.
    with pytest.raises(SystemImageError, match=r"connection to .* failed"):
        await files.install_system(f"{front.host}/team/other")


async def test_a_moved_tag_and_the_right_platform(files, registry):
    await install(files, registry.push("moving:1", IMAGE))
    other = Image(tar(file("etc/issue", "other")), architecture="s390x")
    ours = Image(tar(file("etc/issue", "ours")), packing="zstd")
    await files.install_system(registry.push("moving:1", Index(other, ours)))
    assert await files.root.read_text("/etc/issue") == "ours"
    for refused in other, Index(other):
        with pytest.raises(SystemImageError, match="it is for linux/s390x"):
            await files.install_system(registry.push("moving:1", refused))
    with pytest.raises(SystemImageError, match=r"there is no .*/moving:2"):
        await files.install_system(f"{registry.host}/moving:2")


async def test_workspaces_at_once_share_one_download(registry, tmp_path):
    async def one(number):
        async with Workspace(tmp_path / f"{number}.db", backends=[]) as ws:
            await install(ws, f"{front.host}/team/app:1")

    with Server(lambda request: relayed(request, registry)) as front:
        await asyncio.gather(*map(one, range(4)))
    assert len(of_layer(front)) == 1


async def test_the_cache_is_bounded_and_private(files, pushed, home, monkeypatch):
    monkeypatch.setattr(cache, "LARGEST", 100_000)
    await install(files, pushed)
    folder = home / ".cache/computerd/layers"
    assert sum(each.stat().st_size for each in folder.iterdir()) <= 100_000
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("obeys_ranges", [True, False])
async def test_a_cut_download_goes_on_where_it_stopped(files, registry, obeys_ranges):
    def answer(request):
        if not obeys_ranges:
            del request.headers["Range"]
        status, headers, body = relayed(request, registry)
        if LAYER in request.path and cuts:
            return (status, headers, body[:cut]) if (cut := cuts.pop(0)) else (503, {}, b"")
        return status, headers, body

    cuts = [100_000, 0, 0]
    with Server(answer) as front:
        with pytest.raises(SystemImageError, match="503"):
            await files.install_system(f"{front.host}/team/app:1")
        assert await files.revision() == 0
        cuts = [150_000]
        await install(files, f"{front.host}/team/app:1")
    if obeys_ranges:
        ranges = [each.headers["Range"] for each in of_layer(front)]
        assert ranges[-2:] == ["bytes=100000-", "bytes=250000-"]


async def test_a_bad_part_from_an_earlier_run_is_dropped(files, pushed):
    async with cache.Cache().part(LAYER) as part:
        part.write(b"not its start")
    await install(files, pushed)


@pytest.mark.parametrize(
    ("part", "cause"),
    [(LAYER, "a layer"), (IMAGE.config["digest"], "configuration"), ("manifests", "manifest")],
)
async def test_a_wrong_digest(files, registry, part, cause):
    def answer(request):
        status, headers, body = relayed(request, registry)
        return status, headers, body.replace(b"a", b"b", 1) if part in request.path else body

    with Server(answer) as front, pytest.raises(SystemImageError, match=f"{cause} has the wrong"):
        await files.install_system(f"{front.host}/team/app:1")
    assert await files.revision() == 0
    await install(files, f"{registry.host}/team/app:1")


async def test_basic_logins_from_each_place(files, registry, tmp_path, home):
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    auth = {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}
    with Registry(tmp_path / "locked", registry.storage, auth=auth) as locked:
        host, source = locked.host, f"{locked.host}/team/app:1"
        with pytest.raises(SystemImageError, match=f"needs a login.*docker login {host}"):
            await files.install_system(source)
        docker, podman = home / ".docker/config.json", home / "run/containers/auth.json"
        save(docker, {"auths": {host: {"username": "user", "password": "guess"}}})
        with pytest.raises(SystemImageError, match=f"the login from {docker} is refused"):
            await files.install_system(source)
        docker.write_text("{")
        with pytest.raises(SystemImageError, match=f"the logins in {docker} cannot be read"):
            await files.install_system(source)
        answer = json.dumps({"Username": "user", "Secret": "pass:word"})
        helper = home / "docker-credential-test"
        helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'")
        helper.chmod(0o755)
        for path, settings in (
            (docker, {"auths": {f"http://{host}/v2/": {"auth": LOGIN}}, "credsStore": "absent"}),
            (docker, {"auths": {host: {}}, "credsStore": "test"}),
            (docker, {"credHelpers": {host: "test"}, "credsStore": "absent"}),
            (podman, {"auths": {f"{host}/team": {"auth": LOGIN}, host: {"auth": "eDp5"}}}),
        ):
            save(path, settings)
            await install(files, source)
            path.unlink()


@pytest.mark.parametrize("entry", [{"auth": LOGIN}, {"identitytoken": "refresh"}, None])
async def test_tokens_and_redirected_blobs(files, registry, tmp_path, home, keys, entry):
    with open(keys[0]) as certificate, open(keys[1]) as key:
        chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(certificate.read())).decode()]
        secret = key.read()

    def issue(request):
        given = parse_qs(request.body.decode() or urlsplit(request.path).query)
        is_known = request.headers["Authorization"] == f"Basic {LOGIN}"
        if entry and not (is_known or given.get("refresh_token") == ["refresh"]):
            return 401, {}, b""
        kind, name, action = given["scope"][0].split(":")
        claims = {"iss": "test", "aud": given["service"][0], "exp": int(time.time()) + 60}
        claims["access"] = [{"type": kind, "name": name, "actions": [action]}]
        token = jwt.encode(claims, secret, "ES256", {"x5c": chain})
        return 200, {}, json.dumps({"access_token" if request.body else "token": token}).encode()

    def serve(request):
        return 200, {}, (registry.storage / request.path.lstrip("/")).read_bytes()

    with Server(issue) as issuer, Server(serve) as storage:
        token = {"realm": f"http://{issuer.host}/token", "service": "a service", "issuer": "test"}
        redirect = {"name": "redirect", "options": {"baseurl": f"http://{storage.host}"}}
        settings = {
            "auth": {"token": token | {"rootcertbundle": keys[0]}},
            "middleware": {"storage": [redirect]},
        }
        with Registry(tmp_path / "locked", registry.storage, **settings) as locked:
            save(home / ".docker/config.json", {"auths": {locked.host: entry} if entry else {}})
            await install(files, f"{locked.host}/team/app:1")
    assert len(issuer.requests) == 1
    assert [each.headers["Authorization"] for each in storage.requests] == [None] * 3


async def test_a_server_that_blobs_are_sent_to_cannot_ask_for_the_login(files, registry, home):
    def answer(request):
        if "blobs" in request.path:
            return 307, {"location": f"http://{other.host}/blob"}, b""
        return relayed(request, registry)

    def challenge(request):
        return 401, {"www-authenticate": f'Bearer realm="http://{other.host}/token"'}, b""

    with Server(challenge) as other, Server(answer) as front:
        save(home / ".docker/config.json", {"auths": {front.host: {"auth": LOGIN}}})
        with pytest.raises(SystemImageError, match="401"):
            await files.install_system(f"{front.host}/team/app:1")
    assert [(it.path, it.headers["Authorization"]) for it in other.requests] == [("/blob", None)]


async def test_plain_http_is_only_for_loopback(files, registry, monkeypatch):
    """Here the test's own registry is made to count as remote."""
    monkeypatch.setattr("computer_host._system.registry.is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(SystemImageError, match="no HTTPS"):
        await files.install_system(f"{registry.host}/team/app:1")


async def test_tls(files, registry, tmp_path, home, keys):
    tls = {"certificate": keys[0], "key": keys[1]}
    with Registry(tmp_path / "tls", registry.storage, tls=tls) as secure:
        with pytest.raises(SystemImageError, match=f"certs.d/{secure.host}/"):
            await files.install_system(f"{secure.host}/team/app:1")
        (folder := home / ".config/containers/certs.d" / secure.host).mkdir(parents=True)
        (folder / "ca.crt").symlink_to(keys[0])
        await install(files, f"{secure.host}/team/app:1")
