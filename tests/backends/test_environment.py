"""What a coding agent expects of the sandbox, on machines that are laid out in different ways."""

import hashlib
import importlib.util
import json
import os
import shutil
import site
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import computer_host
import computer_protocol
import computerd
from computer_host import Workspace
from computer_host._common import trust
from computer_host._exec.machine import spawning
from computer_host.backends import SandboxBackend
from tests.backends.machines import with_files
from tests.backends.places import output
from tests.support import need, run

OWN_PACKAGES = computer_host, computer_protocol, computerd
EXEC = """
import sys
from computer_host.blocking import Workspace
with Workspace("ws.db") as ws:
    result = ws.exec(sys.argv[1])
    print(result.stdout + result.stderr)
"""


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def wheel(folder, name, version):
    """Of a package that has a command of the same name, which prints its version."""
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}.py", f"def main(): print('{name} {version}')")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main")
        archive.writestr(f"{info}/RECORD", "")
    return path


@pytest.fixture
async def ws(tmp_path, mount):
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)]) as workspace:
        yield workspace


async def test_git_has_an_identity_and_the_daemon_is_no_python_process(ws):
    commit = "git commit -q --allow-empty -m x && git log -1 --format='%an <%ae>'"
    assert await run(ws, f"git init -q && {commit}") == "agent <agent@computer.invalid>\n"
    own = "git config user.name Own && git config user.email own@example.com"
    assert await run(ws, f"{own} && {commit}") == "Own <own@example.com>\n"

    mine = await ws.spawn(["python", "-c", "import os; print(os.getpid(), flush=True); input()"])
    pid = (await anext(mine.events())).data.decode().strip()
    assert await run(ws, ["pgrep", "-f", "python"]) == f"{pid}\n"
    assert await run(ws, ["ps", "-o", "args=", "1"]) == "computerd\n"


async def test_packages_install_into_the_home(tmp_path):
    need(shutil.which("npm"), "npm")
    async with Workspace(tmp_path / "ws.db") as ws:
        # The host's Python has another version of the second.
        for path in (wheel(tmp_path, "greet", 1), wheel(tmp_path, "msgpack", 99)):
            await ws.fs.write_bytes(path.name, path.read_bytes())
        await run(ws, "pip install --no-index *.whl")
        assert await run(ws, "greet; msgpack; python -c 'import trio'") == "greet 1\nmsgpack 99\n"
        await ws.fs.write_text("test_it.py", "import greet\ndef test_it(): pass")
        await run(ws, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")

        # A project's own environment is left to itself.
        await run(
            ws, "python -m venv --without-pip /tmp/v && ! /tmp/v/bin/python -c 'import greet'"
        )
        await run(ws, "pip --python /tmp/v/bin/python install --no-index greet*.whl")
        assert await run(ws, "/tmp/v/bin/greet") == "greet 1\n"

        package = {"name": "hail", "version": "1.0.0", "bin": "hail.js"}
        await ws.fs.write_text("p/package.json", json.dumps(package))
        await ws.fs.write_text("p/hail.js", "#!/usr/bin/env node\nconsole.log('hail')")
        await run(ws, "npm install -g --offline --no-audit --install-links ./p")
        assert await run(ws, "hail") == "hail\n"
        where = (await run(ws, "realpath $(which greet hail)")).split()
        assert [path.startswith("/home/agent/") for path in where] == [True, True]


async def test_chromium_runs(tmp_path):
    need(shutil.which("chromium"), "chromium")
    async with Workspace(tmp_path / "ws.db") as ws:
        await ws.fs.write_text("page.html", "<script>document.write(6 * 7)</script>")
        assert "42" in await run(ws, "chromium --headless --dump-dom page.html", timeout=100)


def test_programs_get_their_settings_and_no_private_file_shows(tmp_path):
    """The machine's /etc/default, /etc/fonts, /opt and /usr/local are replaced, and dpkg's list."""
    shipped = hashlib.md5(b"public\n").hexdigest()
    listed = "".join(f" /etc/default/{name} {shipped}\n" for name in ("kept", "edited", "closed"))
    files = {
        "/var/lib/dpkg/status": write(tmp_path / "status", f"Package: p\nConffiles:\n{listed}"),
        "/etc/default": tmp_path / "default",
        "/etc/terminfo": tmp_path / "terminfo",
        "/usr/local/bin": tmp_path / "bin",
    }
    write(tmp_path / "default/kept", "public\n")
    write(tmp_path / "default/closed", "public\n", 0o600)
    write(tmp_path / "terminfo/x/open", "public\n")
    for name in ("default/edited", "default/unlisted", "opt/tool/.env", "opt/other/lib/key"):
        write(tmp_path / name, "private\n")
    write(tmp_path / "terminfo/x/key", "private\n", 0o600)
    write(tmp_path / "terminfo/keys/key", "private\n").parent.chmod(0o700)
    write(tmp_path / "opt/tool/bin/tool", "#!/bin/sh\ncat /opt/tool/share/text", 0o755)
    write(tmp_path / "opt/tool/share/text", "tool\n")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool").symlink_to("/opt/tool/bin/tool")
    need(not sys.base_prefix.startswith(("/opt/", "/usr/local")), "a Python that stays in view")
    files["/opt"] = tmp_path / "opt"
    script = "tool; grep -rsE '^(public|private)$' /etc /opt | sort"
    shown = output(*with_files(files, sys.executable, "-c", EXEC, script), cwd=tmp_path)
    assert shown.split() == ["tool", "/etc/default/kept:public", "/etc/terminfo/x/open:public"]


def test_a_python_behind_links_with_packages_in_several_places(tmp_path):
    """As uv and pipx leave it: the venv's Python is a link to a link in ~/.local/bin."""
    (link := tmp_path / "home/.local/bin/python3").parent.mkdir(parents=True)
    link.symlink_to(os.path.realpath(sys.executable))
    write(link.with_name("private"), "")
    output(link, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    for each in venv.glob("bin/python*"):
        each.unlink()
        each.symlink_to(link)

    # One dependency is alone in a folder on PYTHONPATH, and there is no pip.
    (first,) = venv.glob("lib/python*/site-packages")
    (second := tmp_path / "second").mkdir()
    ours = Path(site.getsitepackages()[0])
    for name in ("blake3", "pip"):
        assert Path(importlib.util.find_spec(name).origin).is_relative_to(ours)
    shutil.copytree(ours / "blake3", second / "blake3")
    (rest := tmp_path / "shared/site-packages").mkdir(parents=True)
    write(first / "shared.pth", f"import site; site.addsitedir({str(rest)!r})")
    empty = tmp_path / "shared/empty"
    empty.mkdir()
    hidden = {rest: ours, rest / "blake3": empty, rest / "pip": empty}

    script = f"""{venv}/bin/python -c 'import trio'
        python -c 'import blake3; print(blake3.__file__)'
        ls {link.parent}; pip --version | cut -c-3"""
    command = with_files(hidden, venv / "bin/python", "-c", EXEC, script)
    shown = output(*command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(second)})
    assert shown.split() == [f"{second}/blake3/__init__.py", "python3", "pip"]


def environment_at(folder, python=sys.executable):
    """A virtual environment that has our packages, and two programs that a package installed."""
    output(python, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/python*/site-packages")
    write(packages / "ours.pth", f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    write(folder / "bin/native", "#!/bin/sh\necho native", 0o755)
    write(folder / "bin/script", f"#!{folder}/bin/python\nprint('script')", 0o755)
    write(packages / "p-1.dist-info/RECORD", "../../../bin/native,,\n../../../bin/script,,\n")
    return folder / "bin/python"


def plant_keys(prefix, *more):
    names = (".env", "pip.conf", "bin/activate", "bin/.env", "lib/keys.py", "include/keys.h", *more)
    for name in names:
        write(prefix / name, "KEY=CANARY\n")
    write(prefix / "bin/deploy", f"#!{prefix}/bin/python\n'CANARY'", 0o755)


def search(*folders):
    return f"grep -rlsI CANARY /etc/computerd {' '.join(map(str, folders))}"


@pytest.mark.parametrize("place", [None, "/usr/src", "/usr/local/share"])
def test_an_environment_at_a_projects_root_shows_none_of_the_project(tmp_path, place):
    """Images keep one under /usr, which shows."""
    python = environment_at(project := tmp_path / "outer/project")
    (packages,) = project.glob("lib/python*/site-packages")
    plant_keys(project, "src/settings.py", packages / ".env")
    mounts = {}
    if place:
        mounts, project = {place: project.parent}, Path(place, "project")
        write(python.with_name("script"), f"#!{project}/bin/python\nprint('script')", 0o755)
    script = f"native; script; {project}/bin/python -c 'import trio; print(1)'; {search(project)}"
    command = with_files(mounts, project / "bin/python", "-c", EXEC, script)
    assert output(*command, cwd=tmp_path).split() == ["native", "script", "1"]


@pytest.mark.parametrize("is_conda", [False, True])
def test_a_python_installed_among_other_things_shows_only_itself(tmp_path, is_conda):
    """As one built with --prefix=~/.local is. conda's packages bring many programs."""
    prefix, real = tmp_path / ".local", Path(sysconfig.get_path("stdlib"))
    (prefix / "lib" / real.name).mkdir(parents=True)
    (prefix / "bin").mkdir()
    python = shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python")
    for each in real.parent.glob("libpython*.so*"):
        shutil.copy(each, prefix / "lib")
    plant_keys(prefix, "share/keyrings/login", "etc/conda/activate.d/keys.sh", ".condarc")
    if is_conda:
        programs = [f"bin/tool{number}" for number in range(50)]
        for name in programs:
            write(prefix / name, "#!/bin/sh\necho tool", 0o755)
        write(prefix / "conda-meta/p.json", json.dumps({"files": ["bin/activate", *programs]}))
        write(prefix / "conda-meta/state", "CANARY")
        for name in "lib/keys.py", "include/keys.h":  # These folders are conda's alone.
            (prefix / name).unlink()
    folders = [each for each in prefix.iterdir() if each.name != "lib"] + [prefix / "lib/keys.py"]
    script = f"python -c 'import ssl, trio; print(1)'; {search(*folders)}; tool7 2>/dev/null"
    ours = [site.getsitepackages()[0], *(Path(it.__file__).parents[1] for it in OWN_PACKAGES)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, ours))}
    command = with_files({prefix / "lib" / real.name: real}, python, "-c", EXEC, script)
    shown = output(*command, cwd=tmp_path, env=env)
    assert shown.split() == (["1", "tool"] if is_conda else ["1"])


def test_packages_installed_into_a_project_show_without_it(tmp_path):
    """As `pip install --target .` leaves them."""
    ours = Path(site.getsitepackages()[0])
    shutil.copytree(ours / "blake3", (project := tmp_path / "project") / "blake3")
    write(project / "greet.py", "print('greet')")
    write(project / "greet-1.dist-info/RECORD", "greet.py,,\ngreet-1.dist-info/RECORD,,\n")
    plant_keys(project, "handler.py")
    script = f"python -c 'import greet, blake3; print(blake3.__file__)'; {search(project)}"
    env = os.environ | {"PYTHONPATH": str(project)}
    shown = output(sys.executable, "-c", EXEC, script, cwd=tmp_path, env=env)
    assert shown.split() == ["greet", f"{project}/blake3/__init__.py"]


def test_a_python_that_is_started_by_a_relative_path(tmp_path):
    environment_at(tmp_path / "venv")
    (folder := tmp_path / "project").mkdir()
    shown = output("../venv/bin/python", "-c", EXEC, "native; script", cwd=folder)
    assert shown.split() == ["native", "script"]


async def test_a_bind_shows_neither_the_signing_key_nor_the_shares(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    write(tmp_path / "ws.db-shares/key", "")
    (folder := Path(f"/tmp/computerd-{os.getuid()}")).mkdir(0o700, exist_ok=True)
    sockets = write(folder / f"{tmp_path.name}-{os.getpid()}", "")
    backend = SandboxBackend(binds={tmp_path: "/host", "/tmp": "/host-tmp"})
    try:
        async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
            await run(ws, "true")
            trust.sign(b"The key is made while the sandbox runs.")
            folders = f"/host/state/computerd /host/ws.db-shares /host-tmp/{folder.name}"
            assert await run(ws, f"find {folders} -mindepth 1") == ""
    finally:
        sockets.unlink()


async def test_a_bind_hides_the_sockets_when_tmp_is_read_only(tmp_path, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != "/tmp" and access(path, mode))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write(Path(spawning.folder(), "some.socket"), "")
    backend = SandboxBackend(id="own", binds={tmp_path: "/host"})
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        assert await run(ws, f"ls -A /host/computerd-{os.getuid()}") == ""
