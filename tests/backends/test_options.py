"""Every option of every backend refuses a value of the wrong type."""

import inspect

import pytest

from computer_host import Workspace, backends
from computer_host.backends.daemon import Shared
from tests.support import run

REQUIRED = {"image": "computerd", "secret": "open-sesame"}
# Values that a looser check would let through, or would take to mean something else.
NEAR_MISSES = {
    "network": [[5], "example.com", "false", 1, None],
    "env": ["A=b", [("A", "b")], {"A": 1}, {1: "b"}, {"A": None}],
    "binds": ["/opt", [5], {"/opt": True}, None],
    "run_args": ["--privileged", [5], None, {"--user": "1"}],
    "memory": [True, ["2g"]],
    "cpus": ["2", True],
    "processes": ["100", 100.0],
    "idle_timeout": ["15m", False],
    "description": [0, False],
    "mount": [None, True],
}


@pytest.mark.parametrize("name", sorted(set(backends.__all__) - {"Backend", "Secret"}))
def test_a_wrong_type_is_a_type_error_that_names_the_option(name):
    backend = getattr(backends, name)
    options = set(inspect.signature(backend).parameters)
    if backend.has_machine:
        options = options - {"shared"} | set(Shared.__annotations__)
    required = {option: value for option, value in REQUIRED.items() if option in options}
    backend(**required)
    with pytest.raises(TypeError, match="netwrok"):
        backend(**required, netwrok=True)
    for option in options:
        for value in (object(), *NEAR_MISSES.get(option, ())):
            with pytest.raises(TypeError, match=option):
                backend(**required | {option: value})


async def test_light_backends_take_variables_too(tmp_path):
    backend = backends.ShellBackend(env={"A": "backend's", "B": tmp_path})
    async with Workspace(tmp_path / "ws.db", backends=[backend]) as ws:
        assert await run(ws, "echo $A $B", env={"A": "command's"}) == f"command's {tmp_path}\n"
