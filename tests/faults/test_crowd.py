import pytest

from tests.faults.crowd import CALLERS, crowd


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
async def test_eight_callers_lose_no_acknowledged_row_or_commit(tmp_path, mount, seed):
    assert await crowd(tmp_path, mount, f"{seed}{mount}") >= CALLERS
