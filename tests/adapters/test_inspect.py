"""Inspect's own checks of a sandbox, and a real evaluation with a scripted model."""

import asyncio
import subprocess
import sys

import pytest
import pytest_asyncio
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from computer_host import Workspace
from computer_host.adapters.inspect_ai import ComputerConfig, ComputerSandboxEnvironment
from tests.system.images import Image

pytestmark = pytest.mark.asyncio(loop_scope="module")  # The checks share one sandbox.

TASK = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

def model(messages, *_):
    if messages[-1].role == "tool":
        return ModelOutput.from_content("mock", messages[-1].text)
    command = "cat name >>log; sleep .3; paste -sd+ log"
    return ModelOutput.for_tool_call("mock", "bash", {"command": command})

def counted(*arguments):
    output = model(*arguments)
    output.usage = ModelUsage()  # Or the mock downloads a tokenizer.
    return output

samples = [Sample(name, target=f"prepared+{name}\\n", files={"name": name}) for name in "xyz"]
task = Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(),
            sandbox=("computer", sys.argv[1]))
(log,) = eval(task, model=get_model("mockllm/model", custom_outputs=counted), display="none")
print(log.status, log.error, *(sample.output.completion.strip() for sample in log.samples))
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared():
    environments = await ComputerSandboxEnvironment.sample_init("checks", None, {})
    yield environments["default"]
    await ComputerSandboxEnvironment.sample_cleanup("checks", None, environments, False)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def with_system(tmp_path_factory, debian_tar):
    """Its `USER` is not root, as three checks expect a file's mode to stop them."""
    folder = tmp_path_factory.mktemp("system")
    image = Image(debian_tar.read_bytes(), packing="", User="nobody")
    async with Workspace(path := folder / "ws.db", backends=[]) as ws:
        await ws.install_system(image.layout(folder / "image"))
    environments = await ComputerSandboxEnvironment.sample_init("checks", str(path), {})
    yield environments["default"]
    await ComputerSandboxEnvironment.sample_cleanup("checks", None, environments, False)


@pytest.fixture(params=["shared", pytest.param("with_system", marks=pytest.mark.long)])
def sandbox_env(request):
    needs_users = request.node.originalname.endswith("_user")
    return request.getfixturevalue("with_system" if needs_users else request.param)


@pytest.mark.asyncio(loop_scope="function")
async def test_each_sample_of_an_evaluation_has_a_branch(files, tmp_path):
    await files.fs.write_text("log", "prepared\n")
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-c", TASK, files.path],
        cwd=tmp_path,
        env={"PATH": "/usr/bin:/bin", "HOME": tmp_path},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "success None prepared+x prepared+y prepared+z\n", done.stderr
    assert [each.name for each in await files.branches()] == ["main"]
    assert (await files.fs.listdir(), await files.fs.read_text("log")) == (["log"], "prepared\n")


@pytest.mark.asyncio(loop_scope="function")
async def test_a_kept_branch_can_be_reviewed_and_a_missing_file_is_not_created(files, tmp_path):
    config = ComputerConfig(workspace=str(files.path), keep=True)
    environments = await ComputerSandboxEnvironment.sample_init("task", config, {})
    await environments["default"].write_file("answer", "42")
    await ComputerSandboxEnvironment.sample_cleanup("task", config, environments, False)
    async with Workspace(files.path, branch=(await files.branches())[1].name) as sample:
        assert await sample.fs.read_text("answer") == "42"
    with pytest.raises(FileNotFoundError, match="no such workspace"):
        await ComputerSandboxEnvironment.sample_init("task", str(tmp_path / "typo.db"), {})
    assert not (tmp_path / "typo.db").exists()
