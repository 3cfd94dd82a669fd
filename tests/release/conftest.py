import subprocess

import pytest

from tests.faults.daemons import ROOT
from tests.support import need

RELEASES = ["9b0b41e"]


@pytest.fixture(scope="module", params=RELEASES)
def source(request, tmp_path_factory):
    """Each release's code, taken from git."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", request.param, "computerd", "host", "protocol"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, f"a clone whose history has {request.param}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
