"""Lists what a program can rely on in the importable copy of the project, one fact a line.

To pin a release, run this on its source, and keep the output beside this file:

    mkdir /tmp/old && git archive COMMIT | tar -xC /tmp/old
    PYTHONPATH=/tmp/old/host:/tmp/old/computerd:/tmp/old/protocol \\
        python -m tests.release.surface /tmp/old > tests/release/COMMIT.txt

Given a source folder, it leaves out the methods and variables that its docs do not name.
"""

import ast
import asyncio
import dataclasses
import functools
import importlib
import inspect
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import click
import httpx

import computer_host
import computerd
from computer_host import Workspace, blocking
from computer_host.agent import ChatModel
from computer_host.browser import Browser
from computer_host.cli import main
from computer_host.console import serve
from computer_host.repl import Repl
from computer_host.skills import Skills
from computer_host.tools import create_tools

MODULES = [
    *("adapters.deepagents", "adapters.mcp", "adapters.pydantic_ai", "agent", "assets", "backends"),
    *("blocking", "browser", "console", "fs", "fsspec", "jobs", "repl", "skills", "tools"),
]
# Callers are given these, and never construct them.
HANDED_OUT = ("Assets", "FileSystem", "FileView", "Process", "RunningJob", "Session", "Watch")
PROTOCOLS = ("__aenter__", "__aiter__", "__await__", "__enter__", "__iter__", "__add__", "__len__")
# Marks what a caller must give. Later versions may ask for less of this, and never for more.
NEEDS = " needs "


def parameters(name, function):
    try:
        given = inspect.signature(function).parameters.values()
    except ValueError:  # A builtin's.
        return
    for place, each in enumerate(p for p in given if p.name not in ("self", "cls")):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name}="
        if each.default is each.empty:
            yield f"{name}{NEEDS}{each.name}"


def function_facts(name, function):
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'callable'}"
    yield from parameters(name, function)


def members(kind):
    """Methods, properties, and attributes that are set on `self`, of our own classes."""
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("computer_host"):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
                match node:
                    case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                        yield node.attr, None
            yield from ((name, getattr(base, name, None)) for name in vars(base))


def class_facts(name, kind, is_named):
    if issubclass(kind, Exception):
        yield from (f"{name} is caught as {base.__name__}" for base in kind.__mro__[1:-2])
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    yield from (f"{name} has {each.name}" for each in fields if not each.name.startswith("_"))
    for member, value in dict(members(kind)).items():
        if member in PROTOCOLS or (not member.startswith("_") and is_named(member)):
            yield f"{name} has {member}"
            if inspect.isroutine(value) and callable(value) and member not in PROTOCOLS:
                yield from function_facts(f"{name}.{member}", value)


def python_facts(ws, is_named):
    for path in ("computer_host", *(f"computer_host.{each}" for each in MODULES)):
        module = importlib.import_module(path)
        for export in module.__all__:
            name, value = f"{path}.{export}", getattr(module, export)
            yield f"{path} has {export}"
            if inspect.isclass(value):
                yield from () if export in HANDED_OUT else parameters(name, value)
                yield from class_facts(name, value, is_named)
            elif inspect.isroutine(value):
                yield from function_facts(name, value)
    # These are handed to callers, though their classes are not exported.
    for name, value in ("ws.records()", ws.records("any")), ("ws.forward()", ws.forward(80)):
        yield from class_facts(name, type(value), is_named)


def blocking_facts(folder, is_named):
    with blocking.Workspace(folder / "blocking.db", backends=[]) as ws:
        for name, twin in ("blocking ws", ws), ("blocking ws.fs", ws.fs):
            yield from (
                f"{name} has {each}" for each in dir(twin) if each[0] != "_" and is_named(each)
            )


def command_facts(name, command):
    yield f"$ {name}"
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for place, each in enumerate(arguments):
        yield f"$ {name} takes argument {place}"
        if each.nargs == -1:
            yield f"$ {name} takes many arguments from {place}"
        if each.required:
            yield f"$ {name}{NEEDS}argument {place}"
    for each in command.params:
        if isinstance(each, click.Option):
            for flag in (*each.opts, *each.secondary_opts):
                yield f"$ {name} takes {flag}{'' if each.is_flag else ' VALUE'}"
            for choice in getattr(each.type, "choices", ()):
                yield f"$ {name} takes {each.opts[-1]} {choice}"
            if each.envvar:
                yield f"$ {name} reads ${each.envvar}"
            if each.required:
                yield f"$ {name}{NEEDS}{each.opts[-1]}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from command_facts(f"{name} {each}", command.get_command(context, each))


def help_facts(module):
    text = subprocess.check_output([sys.executable, "-m", module, "--help"], text=True)
    yield from (f"$ {module} takes {flag}" for flag in re.findall(r"(?m)^  (-[-a-z]+)", text))
    yield from (f"$ {module} reads ${name}" for name in re.findall(r"\$(?!NAME)([A-Z_]+)", text))


def schema_facts(name, schema, definitions, verb="takes", prefix=""):
    """The properties of a JSON Schema, however deep."""
    if "$ref" in schema:
        definitions = dict(definitions)  # Each is followed once, as a tree's row holds rows.
        schema = definitions.pop(schema["$ref"].rpartition("/")[2], {})
    for inner in filter(None, [schema.get("items"), *schema.get("anyOf", ())]):
        yield from schema_facts(name, inner, definitions, verb, prefix)
    yield from (f"{name} {verb} {prefix[:-1]}={each}" for each in schema.get("enum", ()))
    if verb == "takes" and not prefix:
        yield from (f"{name}{NEEDS}{each}" for each in schema.get("required", ()))
    for key, inner in schema.get("properties", {}).items():
        yield f"{name} {verb} {prefix}{key}"
        yield from schema_facts(name, inner, definitions, verb, f"{prefix}{key}.")


async def openapi(ws):
    async with serve(ws) as url, httpx.AsyncClient(trust_env=False) as client:
        return (await client.get(url.replace("/?", "/openapi.json?"))).json()


def route_facts(api):
    definitions = api["components"]["schemas"]
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            yield (name := f"{method.upper()} {path}")
            for each in route.get("parameters", ()):
                yield f"{name} takes {each['name']} in the {each['in']}"
                if each["required"]:
                    yield f"{name}{NEEDS}{each['name']}"
            bodies = [("takes", route.get("requestBody", {}))]
            bodies += [("gives", each) for code, each in route["responses"].items() if code < "3"]
            for verb, body in bodies:
                for content in body.get("content", {}).values():
                    yield from schema_facts(name, content.get("schema", {}), definitions, verb)


async def all_tools(ws):
    skills = Skills(ws)
    await skills.add("any", description="So that its tools are offered.", instructions="Do it.")
    async with Browser(allow=["example.com"]) as browser, browser.session() as session:
        tools = [*session.tools(), *await skills.tools(), Repl(ws).tool()]
    return [*create_tools(ws, publish=True, fetch=["example.com"]), *tools]


def tool_facts(tools):
    for tool in tools:
        yield f"tool {tool.name}"
        yield from schema_facts(f"tool {tool.name}", tool.schema, {})


def literals(package):
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def literal_facts(is_named):
    """The daemon's routes and the host's variables, by the strings that their source holds."""
    daemon = set(literals(computerd))
    yield from (f"computerd serves {each}" for each in daemon & {"/api", "/health", "/info"})
    # The host also names the daemon's variables, which it sets and does not read.
    for text in set(literals(computer_host)) - (daemon - {"RPC_CLIENT_SECRET"}):
        if re.fullmatch(r"(COMPUTER|RPC|AWS|NO)_[A-Z_]+", text) and is_named(text):
            yield f"computer_host reads ${text}"
    given = {"OPENAI_BASE_URL": "http://example.com", "OPENAI_MODEL": "any"}
    with mock.patch.object(os, "environ", mock.Mock(wraps=given)) as environ:
        ChatModel.from_env()
    yield from (f"ChatModel.from_env reads ${call.args[0]}" for call in environ.get.call_args_list)


async def surface(folder, is_named=lambda word: True):
    facts = {*command_facts("computer", main), *literal_facts(is_named)}
    facts.update(help_facts("computerd"), help_facts("computer_protocol.conformance"))
    facts.update(await asyncio.to_thread(set, blocking_facts(folder, is_named)))
    async with Workspace(folder / "surface.db") as ws:
        facts.update(python_facts(ws, is_named), route_facts(await openapi(ws)))
        facts.update(tool_facts(await all_tools(ws)))
    return facts


def broken(released, today):
    """The facts that a program written against the release would trip over."""
    subjects = {fact.partition(" takes ")[0] for fact in released}
    subjects |= {re.sub(r" is (async|callable)$", "", fact) for fact in released}
    subjects |= {fact.replace(" has ", ".") for fact in released}
    gone = {f"gone: {fact}" for fact in released - today if NEEDS not in fact}
    new = {fact for fact in today - released if NEEDS in fact}
    return sorted(gone | {f"new: {fact}" for fact in new if fact.partition(NEEDS)[0] in subjects})


if __name__ == "__main__":
    source = Path(sys.argv[1])
    docs = "".join(page.read_text() for page in [source / "README.md", *source.glob("docs/*.md")])
    in_docs = functools.cache(lambda word: re.search(rf"(?<!\w){re.escape(word)}(?!\w)", docs))
    with tempfile.TemporaryDirectory() as scratch:
        print("\n".join(sorted(asyncio.run(surface(Path(scratch), in_docs)))))
