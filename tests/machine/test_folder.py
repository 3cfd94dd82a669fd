"""The folder in which a user's calls find their machines."""

import os
import subprocess
import sys

from tests.backends.machines import as_ordinary_user
from tests.support import need

SHOW = "from computer_host._exec.machine.spawning import folder; print(folder())"


def test_a_name_that_another_user_has_taken_is_passed_over():
    need(os.geteuid() == 0, "root, to be two users")
    script = """set -e
        mount -t tmpfs none /mnt; mount --rbind /tmp /mnt; mount -t tmpfs none /tmp
        for each in /mnt/*; do case $PWD/ in /tmp/${each#/mnt/}/*) ln -s "$each" /tmp; esac; done
        unshare --user "$0" -c "$1"; shift
        "$@"; rmdir /tmp/computerd-65534; "$@"
    """
    nobody = as_ordinary_user(sys.executable, "-c", SHOW)
    command = ["unshare", "--mount", "sh", "-c", script, sys.executable, SHOW, *nobody]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["/tmp/computerd-65534", *["/tmp/computerd-65534-1"] * 2], done
