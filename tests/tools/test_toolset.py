import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from computer_host import Workspace, blocking
from computer_host.assets import LocalAssets
from computer_host.tools import Reply, Tool, ToolError, Tools, create_tools
from tests.tools.calls import ok, refused

NOTHING = {"type": "object", "properties": {}}


def names(tools):
    return [tool.name for tool in tools]


async def test_what_is_offered(tmp_path, files):
    reading = ["read", "ls", "find", "grep"]
    assert names(create_tools(files)) == [*reading, "write", "edit", "delete", "changes", "undo"]
    async with Workspace(tmp_path / "a.db", assets=LocalAssets()) as ws:
        assert names(create_tools(ws, readonly=True, preview=True)) == [*reading, "changes"]
        everything = create_tools(ws, fetch=["https://site.test/"], preview=True)
        assert names(everything)[7:11] == ["exec", "job", "python", "preview"]
        assert names(everything)[-2:] == ["publish", "fetch_url"]
        assert "publish" not in create_tools(ws, publish=False)
        assert "preview" not in create_tools(ws)
    for tool in everything:
        Draft202012Validator.check_schema(tool.schema)
        assert tool.readonly == (tool.name in [*reading, "changes"])


async def test_the_default_definitions_are_small(tmp_path):
    definitions = json.dumps(create_tools(Workspace(tmp_path / "a.db")).for_openai())
    assert len(definitions) < 3000 * 3.5  # Tokenizers take about four characters of this at a time.


async def test_with_no_exec_there_is_no_way_into_the_sandbox(tmp_path):
    async with Workspace(tmp_path / "a.db") as ws:
        tools = create_tools(ws, preview=True).without("exec")
        assert not {"job", "python", "preview"} & set(names(tools))
        for confined in tools, create_tools(ws, readonly=True):
            assert "outside" in await refused(confined, "read", path="/etc/passwd")
            assert "outside" in await refused(confined, "grep", pattern="a", path="/etc/passwd")


async def test_a_callers_tool_replaces_a_newer_one_of_ours(tools):
    async def mine():
        return "mine"

    undo = Tool("undo", "Mine.", NOTHING, mine)
    for combined in tools + undo, Tools([undo]) + tools:
        assert await ok(combined, "undo") == "mine"
        assert len(combined) == len(tools)
    with pytest.raises(ValueError, match="two tools"):
        tools + undo + Tool("undo", "Another.", NOTHING, mine)


async def test_a_readonly_set_cannot_write(files):
    tools = create_tools(files, readonly=True)
    assert "read, ls, find, grep" in await refused(tools, "write", path="a", content="")
    assert await files.fs.listdir() == []


def test_a_blocking_workspace_is_refused(tmp_path):
    with blocking.Workspace(tmp_path / "a.db", backends=[]) as ws, pytest.raises(TypeError):
        create_tools(ws)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ('{"path": ', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        (b"\xff", "not valid JSON"),
        ("[1]", "must be a JSON object"),
        (7, "must be a JSON object"),
        (None, "'path' is a required property"),
        ({"path": None}, "path: None is not of type 'string'"),
        ({"file": "a"}, "This tool takes: path, offset (optional)"),
        ({"path": "a", "limit": 0}, "limit: 0 is less than"),
        ({"path": "a", "limit": True}, "limit: True is not of type"),
        ({"path": ["x" * 100_000]}, "is not of type 'string'"),
        ({"path": "a\0b"}, "NUL"),
        ({"path": "/etc/passwd"}, "outside the workspace root /workspace"),
        ({"path": "x" * 100_000}, "too long"),
        ({"path": "missing"}, "No such file or directory: missing"),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_bad_calls_are_explained(tools, arguments, complaint):
    reply = await tools.execute("read", arguments)
    assert reply.is_error
    assert complaint in reply.text
    assert len(reply.text) < 2000


async def test_slips_with_one_meaning_are_forgiven(files, tools):
    assert not (await tools.execute("write", '{"path": "a", "content": "x\ny\n"}')).is_error
    assert await ok(tools, "read", path="a", offset="2", limit=1.0, column=None) == "2\ty"
    await ok(tools, "edit", path="a", edits=json.dumps([{"old_text": "x", "new_text": "1"}]))
    assert await files.fs.read_text("a") == "1\ny\n"
    assert (await tools.execute("ls", "")).text == "a (4 bytes)"
    assert "modified a" in await ok(tools, "changes", since=1.0)
    misspelled = [{"old_text": "1", "new_text": "2", "all": True}]
    assert "'all' was unexpected" in await refused(tools, "edit", path="a", edits=misspelled)


WORDS = st.sampled_from(["a", ".", "", "..", "/", "*", "(", "\\", "\ud800", "\0", "utf-16", "idna"])
VALUES = st.recursive(
    WORDS | st.text(max_size=5) | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(st.fixed_dictionaries({"old_text": inner, "new_text": inner})),
    max_leaves=3,
)


@settings(max_examples=100, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(data=st.data())
async def test_nothing_that_a_model_sends_is_unexpected(files, tools, caplog, data):
    await files.fs.write_text("a", "a\n")
    tool = data.draw(st.sampled_from(list(tools)))
    typed = {"string": WORDS, "integer": st.integers(0, 10**30), "boolean": st.booleans()}
    values = {
        name: typed.get(str(schema["type"]), VALUES) | VALUES
        for name, schema in tool.schema["properties"].items()
    }
    required = {name: values.pop(name) for name in tool.schema["required"]}
    reply = await tool.run(data.draw(st.fixed_dictionaries(required, optional=values)))
    assert reply.text.encode()
    assert not caplog.records


async def test_ones_own_tools(tools, caplog):
    async def divide(a, b=1):
        if a < 0:
            raise ToolError("a is negative")
        return str(a // b)

    schema = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
    tool = Tool("divide", "Divides.", schema, divide)
    more = tools + tool
    assert "divide" in more and "divide" not in tools
    assert await more.execute("divide", {"a": 6, "b": 2}) == Reply("3")
    assert await tool.run(a=-1) == Reply("a is negative", is_error=True)
    assert not caplog.records
    assert "ZeroDivisionError" in await refused(more, "divide", a=1, b=0)
    assert caplog.records[0].exc_info
    assert names(more.without("divide")) == names(tools)
    with pytest.raises(ValueError, match="two tools are named 'read'"):
        Tools([*tools, Tool("read", "", NOTHING, divide)])
    with pytest.raises(ValueError, match="name"):
        Tool("has space", "", NOTHING, divide)


async def test_each_call_is_a_span(tools, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    await refused(tools, "read", path="missing")
    span = exporter.get_finished_spans()[-1]
    assert span.name == "execute_tool read"
    assert span.attributes["error.type"] == "FileNotFoundError"
