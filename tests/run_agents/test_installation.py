"""However an agent was installed, the sandbox is shown its program and nothing around that."""

import platform
import shutil

import pytest

from computer_host import BackendError
from computer_host._agents.description import described
from computer_host._agents.installation import Part, find

PLATFORM = "linux-" + {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
CLAUDE, CODEX = "node_modules/@anthropic-ai/claude-code", "node_modules/@openai/codex"
NODE_SCRIPT = "#!/usr/bin/env node\n"


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Makes a script, a link or by default a native program, in a home with `bin` on the PATH."""
    native = shutil.which("true")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def put(name, text="", link=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if link:
            path.symlink_to(link)
        elif text:
            path.write_text(text)
            path.chmod(0o755)
        else:
            shutil.copy(native, path)
        return str(path)

    return put


def test_the_installers_own_folder_need_not_be_on_the_path(put):
    program = put(".local/share/claude/versions/2.1.0")
    put(".local/bin/claude", link=program)
    assert find(described("claude")) == [Part(program)]


def test_a_launcher_from_npm_leads_to_the_whole_native_package(put, tmp_path):
    put("bin/codex", link=put(f"lib/{CODEX}/bin/codex.js", NODE_SCRIPT))
    package = f"lib/{CODEX}/{CODEX}-{PLATFORM}/vendor/{platform.machine()}-unknown-linux-musl"
    put(f"{package}/bin/codex")
    put(f"{package}/codex-package.json", "{}")
    assert find(described("codex")) == [Part(str(tmp_path / package), "bin/codex")]


def test_a_package_managers_wrapper_is_followed(put):
    put("bin/claude", f'#!/bin/sh\nexec node "$basedir/../store/{CLAUDE}/cli.js" "$@"\n')
    put(f"store/{CLAUDE}/cli.js", NODE_SCRIPT)
    program = put(f"store/{CLAUDE}-{PLATFORM}/claude")
    assert find(described("claude")) == [Part(program)]


def test_a_version_manager_is_asked(put):
    program = put("installs/claude")
    put("bin/claude", link=put("bin/mise", f"#!/bin/sh\necho {program}\n"))
    assert find(described("claude")) == [Part(program)]
    put("bin/mise", "#!/bin/sh\nexit 1\n")
    with pytest.raises(BackendError, match="`mise which claude` does not name a program"):
        find(described("claude"))


def test_an_agent_in_javascript_brings_node_along(put, tmp_path):
    put("bin/claude", link=put(f"lib/{CLAUDE}/cli.js", NODE_SCRIPT))
    with pytest.raises(BackendError, match="needs Node"):
        find(described("claude"))
    node = put("versions/22/node")
    put("bin/node", f"#!/bin/sh\necho {node}\n")
    assert find(described("claude")) == [Part(node), Part(f"{tmp_path}/lib/{CLAUDE}", "cli.js")]
