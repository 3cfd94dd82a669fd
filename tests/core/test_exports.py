import subprocess
import sys


def test_the_package_alone_reaches_what_it_loads_lazily():
    script = """
import computer_host
for package in computer_host, computer_host.fs, computer_host.backends:
    assert set(package.__all__) <= set(dir(package))
    print(*(getattr(package, name).__name__ for name in package.__all__))
"""
    found = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"Workspace", "Match", "SandboxBackend"} <= set(found)
