import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from computer_host import Workspace, blocking
from computer_host.adapters.deepagents import ComputerSandbox

# These expect what deepagents' BaseSandbox did in 0.5 and no longer does: relative paths and
# directories from glob, and a write that refuses to replace a file.
FAIL_IN_THE_BASE_CLASS = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


@pytest.mark.filterwarnings("ignore:Class-scoped fixtures")
class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(autouse=True)
    def known_failures(self, request):
        if request.node.name in FAIL_IN_THE_BASE_CLASS:
            request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=False))

    @property
    def sandbox_root_dir(self):
        return "/workspace/suite/"

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        with blocking.Workspace(tmp_path_factory.mktemp("deepagents") / "a.db") as ws:
            yield ComputerSandbox(ws)


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


async def test_an_agent_on_an_async_workspace(tmp_path):
    calls = [
        ("write_file", {"file_path": "/workspace/a", "content": "one two"}),
        ("write_file", {"file_path": "/tmp/b", "content": " three"}),
        ("execute", {"command": "cat a /tmp/b | wc -w >count"}),
    ]
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(n)}])
        for n, (name, arguments) in enumerate(calls)
    ]
    async with Workspace(tmp_path / "a.db") as ws:
        sandbox = ComputerSandbox(ws)
        agent = create_deep_agent(Scripted(messages=iter([*turns, "Done."])), backend=sandbox)
        await agent.ainvoke({"messages": "Go."})
        assert await ws.fs.read_text("count") == "3\n"
        got = await sandbox.adownload_files(["/tmp/b", "/tmp", "/tmp/absent"])
        assert [each.content or each.error for each in got] == [
            b" three",
            "is_directory",
            "file_not_found",
        ]
        assert "timed out" in (await sandbox.aexecute("sleep 60", timeout=1)).output
        with pytest.raises(RuntimeError, match="use ainvoke"):
            sandbox.execute("true")
