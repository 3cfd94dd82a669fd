import subprocess

import pytest

from tests.faults.daemons import ROOT
from tests.support import need

RELEASES = {"9b0b41e": 1, "d99b920": 2}  # With the format that each stores.


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def source(release, tmp_path_factory):
    """Each release's code, taken from git."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", release, "computerd", "host", "protocol"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, f"a clone whose history has {release}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
