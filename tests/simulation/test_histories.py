import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from tests.simulation.histories import from_seed, histories
from tests.simulation.world import play


@settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(histories())
def test_every_history_converges_and_keeps_every_write(history):
    play(history)


@pytest.mark.parametrize(
    "first", [0, 100, 200, *(pytest.param(n, marks=pytest.mark.long) for n in (300, 400, 500))]
)
def test_seeded_histories(first):
    for seed in range(first, first + 100):
        try:
            play(from_seed(seed))
        except Exception as error:
            error.add_note(f"see it with: python -m tests.simulation --explain {seed}")
            raise


# Each is a rare tangle of moves among units, the home or branches, which once broke a promise.
@pytest.mark.parametrize(
    "seed",
    [
        449,
        2465,
        5399,
        6369,
        11429,
        15754,
        17557,
        23364,
        26199,
        35724,
        38349,
        56579,
        69219,
        84934,
        96383,
    ],
)
def test_rare_seeds(seed):
    play(from_seed(seed))


def test_the_command_reports_its_count():
    command = [sys.executable, "-m", "tests.simulation", "--histories", "3"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(", ")[:2]) == (0, ["3 histories", "0 failed"])
