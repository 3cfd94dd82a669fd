"""A system for a user with no privileges, through the command line."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.backends.machines import WITHOUT_CAPABILITIES, with_files, with_fuse_for_all
from tests.support import need
from tests.system import apt
from tests.system.images import busybox, tar

pytestmark = pytest.mark.timeout(900)

NOBODY = 65534
OTHERS = "someone:1000000:65536\n"
RANGE = f"{OTHERS}nobody:3000000:65536\n"
# A server in small: it has a user of its own, and data that only that user may read.
NOTES = {
    "name": "notes",
    "depends": "notes-data",
    "files": {"/usr/bin/notes": "#!/bin/sh\ncd /var/lib/notes && touch . $1 && ls\n"},
}
NOTES_DATA = {
    "name": "notes-data",
    "scripts": {"postinst": "useradd -r notes; install -d -m 700 -o notes /var/lib/notes"},
}
UNDO_INSTALL = (
    r"computer undo --force $(computer log | sed -nE 's/^[ 0-9]*\.\.([0-9]+) .*install -.*/\1/p')"
)
# The machine's files go in the background, and the script's end would kill that.
_PROLOGUE = """
set -euo pipefail
trap 'timeout 60 sh -c "while ls $TMPDIR | grep -q sandbox; do sleep 0.1; done" || exit 99' EXIT
"""


@pytest.fixture
def user(tmp_path):
    """Runs a script as nobody, with this in /etc/subuid and /etc/subgid. Gives the process."""
    need(os.geteuid() == 0, "root, to stand in for a user and their range")
    need(shutil.which("newuidmap"), "uidmap")

    def run(script, ranges=RANGE, before=()):
        (table := tmp_path / "ranges").write_text(ranges)
        table.chmod(0o644)
        become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *before]
        files = {"/etc/subuid": table, "/etc/subgid": table}
        command = with_files(files, *become, "bash", "-c", _PROLOGUE + script)
        path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        done = subprocess.run(
            with_fuse_for_all(*command, own_network=False),
            env={"PATH": path, "HOME": home, "TMPDIR": f"{home}/tmp", "COMPUTER_WARM": "0"},
            cwd=f"{home}/project", stdin=subprocess.DEVNULL, capture_output=True, text=True,
        )  # fmt: skip
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        for folder in home, f"{home}/tmp", f"{home}/project":
            os.makedirs(folder, exist_ok=True)
            os.chown(folder, NOBODY, NOBODY)
        run.home = Path(home)
        yield run


@pytest.fixture
def repository(tmp_path):
    plain = {"name": "hi", "files": {"/usr/bin/hi": "#!/bin/sh\necho hi\n"}}
    with apt.repository(tmp_path / "apt", NOTES, NOTES_DATA, plain) as port:
        yield f"localhost:{port}"


def test_a_package_with_its_own_user(user, debian_image, repository):
    done = user(f"""
        {{
            computer init --system {debian_image}
            computer config --mount fuse --allow {repository}
            computer exec "{apt.use(f"http://{repository}")}"
            computer exec apt-get install -y notes
        }} >&2
        computer exec --user notes notes first
        computer undo >&2
        {UNDO_INSTALL} >&2
        computer exec 'dpkg --audit; ! command -v notes && ! id notes'
    """)
    assert done.stdout == "first\n"


@pytest.mark.long
def test_postgresql(user, debian_image, mount):
    url, host, addresses = apt.mirror()
    private = " ".join(f"--allow-private {each}" for each in addresses)  # A mirror may be local.
    done = user(f"""
        sql() {{
            computer -b $1 exec "service postgresql start >&2 &&
                su postgres -c \\"psql -Atqc '$2'\\" && service postgresql stop >&2"
        }}
        {{
            computer init --system {debian_image}
            computer config --mount {mount} --allow {host} {private}
            computer exec "{apt.use(url, "bookworm main")}"
            computer exec apt-get install -y --no-install-recommends postgresql
        }} >&2
        sql main 'create table t as select 42'
        sql main 'table t'
        computer branch try >&2
        sql try 'drop table t'
        sql try 'select count(1) from pg_tables where length(tablename) = 1'
        sql main 'table t'
        {UNDO_INSTALL} >&2 || echo "the table is later work, and stays"
        computer exec 'dpkg --audit; dpkg --verify | grep -vE "/usr/share|/var/cache"
            ! command -v psql && cat /var/lib/postgresql/*/main/PG_VERSION'
        computer check
    """)
    ending = "the table is later work, and stays\n15\nThe workspace is sound.\n"
    assert done.stdout == f"42\n0\n42\n{ending}"
    assert "system: removed postgresql 15" in done.stderr


def test_with_no_range_there_is_only_root(user):
    (root := user.home / "root.tar").write_bytes(tar(*busybox()))
    script = f"""
        computer init --system {root} >&2
        computer exec 'echo stored >/etc/note'
        ! computer exec --user 1500 true 2>&1
        computer exec 'id -u; cat /etc/note'
    """
    done = user(script, ranges=OTHERS)
    assert "this machine has no user 1500; `computer doctor` says" in done.stdout
    assert done.stdout.endswith("0\nstored\n")
    assert "sudo usermod --add-subuids 1065536-1131071" in done.stderr


@pytest.mark.long
def test_a_sandbox_that_may_not_mount_says_so(user):
    (root := user.home / "root.tar").write_bytes(tar(*busybox()))
    real = f"#!/bin/bash\nreal={shutil.which('bwrap')}\n"
    (wrapper := user.home / "bwrap").write_text(real + WITHOUT_CAPABILITIES)
    wrapper.chmod(0o755)
    script = f"PATH=~:$PATH; computer init --system {root}; computer doctor; ! computer exec true"
    done = user(script)
    assert "no   system " in done.stdout and "bwrap-userns-restrict" in done.stdout
    assert "a system needs mounts" in done.stderr


@pytest.mark.long
def test_apt_with_no_range(user, debian_image, repository):
    script = f"""
        computer init --system {debian_image} >&2
        computer exec --allow {repository} \\
            "{apt.use(f"http://{repository}")} && apt-get install -y hi" >&2
        computer exec hi
    """
    assert user(script, ranges="").stdout == "hi\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("ranges", "before", "remedy"),
    [
        (RANGE, [], ""),
        (OTHERS, [], "--add-subuids 1065536-1131071 --add-subgids 1065536-1131071 nobody"),
        ("# odd\nnobody:x:y\nnobody:200000:1000\n", [], "--add-subuids 1000000-1065535"),
        (RANGE, ["--no-new-privs"], "where newuidmap may gain privileges"),
    ],
    ids=["a range", "none", "too few", "no setuid"],
)
def test_doctor(user, ranges, before, remedy):
    findings = json.loads(user("computer doctor --json", ranges, before).stdout)
    [found] = [each for each in findings if each["name"] == "system"]
    assert (found["works"], remedy in found["remedy"]) == (not remedy, True)
