"""Finding an agent, its key and its login, and what its own options do to that."""

import json
import shutil

import pytest

from .conftest import REAL, only_real
from .scripted_api import KEY

pytestmark = pytest.mark.timeout(300)


def test_what_is_missing_is_named_before_anything_starts(user_of):
    user = user_of("claude")
    user.check_out()
    asking = ["run", *user.asking("Hello")]
    user.env[user.url_variable] = "https://me:hunter2@example.com"
    refusal = user.computer(*asking, code=1).stderr
    assert "$ANTHROPIC_BASE_URL must be a URL" in refusal and "hunter2" not in refusal

    # The user is logged in on the host, which counts for nothing here.
    del user.env[user.url_variable], user.env[user.key_variable]
    (user.home / ".claude.json").write_text(json.dumps({"primaryApiKey": KEY}))
    refusal = user.computer(*asking, code=1).stderr
    assert "set $ANTHROPIC_API_KEY, or log in with `computer run claude auth login`" in refusal

    if not shutil.which("claude", path="/usr/bin:/bin"):
        (user.bin / "claude").unlink()
        assert "npm install -g @anthropic-ai/" in user.computer(*asking, code=1).stderr
    assert "claude" not in user.computer("log").stdout
    assert user.files_with(KEY) == [user.home / ".claude.json"]


@pytest.mark.long
def test_a_login_made_inside_is_for_that_workspace_and_stays_out_of_its_file(user):
    if REAL and user.is_claude:
        pytest.skip("its login needs Anthropic's own servers")
    user.check_out()
    user.branch("try")
    del user.env[user.key_variable]
    user.computer("run", user.name, "login", "--with-api-key", input=f"{KEY}\n")
    for branch in user.branches:
        user.computer("-b", branch, "run", *user.asking("Write", [user.write("one", "1\n")]))
        assert user.summaries("-b", branch) == {user.wrote("one"): ["one"]}
    assert KEY.encode() not in user.stored()
    (kept,) = {each.resolve() for each in user.files_with(KEY)}
    assert kept.is_relative_to(user.home / ".local/state/computerd")
    search = f"grep -rs {KEY[-9:]} /.computerd-agents ~ /tmp"
    assert user.computer("exec", f"{search} || true").stdout == ""

    user.computer("fork", copy := user.project.with_name("copy.db"))
    assert "no login" in user.computer("-w", copy, "run", *user.asking("Hello"), code=1).stderr
    user.computer("run", user.name, "logout")
    assert "no login" in user.computer("-b", "try", "run", *user.asking("Hello"), code=1).stderr


@only_real
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("claude", ["--settings", '{"includeCoAuthoredBy": false}']),
        ("claude", ["--setting-sources", "project"]),
        ("claude", ["--dangerously-skip-permissions"]),
        ("codex", ["--yolo"]),
        ("codex", ["-a", "never"]),
    ],
)
def test_an_agents_own_options_leave_its_calls_as_steps(user_of, name, options):
    user = user_of(name)
    user.check_out()
    _, *arguments = user.asking("Write", [user.write("one", "1\n")], [user.shell("touch two")])
    user.computer("run", name, *options, *arguments)
    assert user.summaries() == {user.wrote("one"): ["one"], "touch two": ["two"]}
    assert len(user.computer("snapshot").stdout.splitlines()) == 1


@only_real
def test_work_without_hooks_is_said_to_be_one_step(user_of):
    user = user_of("claude")
    user.check_out()
    ran = user.computer("run", *user.asking("Write", [user.shell("touch one")]), "--bare")
    assert "not separate steps" in ran.stderr
