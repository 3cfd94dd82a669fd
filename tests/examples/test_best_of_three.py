import subprocess
import sys

from tests.faults.daemons import ROOT


def test_the_best_attempt_is_merged():
    command = [sys.executable, ROOT / "examples/best_of_three.py"]
    *attempts, last = subprocess.check_output(command, text=True, timeout=100).splitlines()
    assert sorted(attempts) == [
        *["library passes 3 of 3", "middle passes 1 of 3", "sorted passes 2 of 3"]
    ]
    assert last == "Merged library: added /workspace/median.py"
