"""Nothing that a release offered goes away. Each release's facts are in a file named after it."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.release.surface import broken, surface
from tests.support import need


async def test_every_released_name_is_still_there(tmp_path):
    need(shutil.which("chromium"), "Chromium, to list the browser's tools")
    today = await surface(tmp_path)
    releases = list(Path(__file__).parent.glob("*.txt"))
    assert releases
    for release in releases:
        assert broken(set(release.read_text().splitlines()), today) == [], release.stem


def test_a_removal_or_a_new_requirement_is_a_break_and_an_addition_is_not():
    released = {"f is async", "f takes a at 0", "f needs a", "m has C"}
    assert broken(released, released - {"f needs a"} | {"f takes b=", "g needs x"}) == []
    assert broken(released, {"f is async", "f takes a at 1", "f needs b", "m has C"}) == [
        "gone: f takes a at 0",
        "new: f needs b",
    ]
    assert broken(released, released | {"m.C needs size"}) == ["new: m.C needs size"]


def test_the_package_alone_reaches_what_it_loads_lazily():
    script = """
import computer_host
for package in computer_host, computer_host.fs, computer_host.backends:
    assert set(package.__all__) <= set(dir(package))
    print(*(getattr(package, name).__name__ for name in package.__all__))
"""
    found = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"Workspace", "Match", "SandboxBackend"} <= set(found)
