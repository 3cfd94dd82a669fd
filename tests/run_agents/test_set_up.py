"""Finding an agent, its key and its login, and what its own options do to that."""

import json
import shutil

import pytest

from computer_host._network.authority import Authority
from computer_host._network.trust import as_pem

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
    user.check_out()
    user.branch("try")
    del user.env[user.key_variable]
    if REAL and user.is_claude:  # Its login needs Anthropic's servers, so we leave what that does.
        user.computer("run", "claude", "--version")
        (shared,) = user.home.glob(".local/state/computerd/agents/*/claude/shared")
        login = {"accessToken": KEY, "expiresAt": 2**42, "scopes": ["user:inference"]}
        (shared / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    else:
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
    user.computer("run", user.name, *(["auth"] if user.is_claude else []), "logout")
    assert "no login" in user.computer("-b", "try", "run", *user.asking("Hello"), code=1).stderr


@pytest.mark.long
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_key_is_lent_over_tls(user_of, tmp_path, name):
    authority = Authority("the API's authority")
    (bundle := tmp_path / "authority.pem").write_bytes(as_pem([authority.certificate]))
    user = user_of(name, authority.context_for("localhost"))
    user.env["SSL_CERT_FILE"] = str(bundle)
    user.check_out()
    user.computer("run", *user.asking("Write", [user.write("one", "1\n")]))
    assert user.summaries() == {user.wrote("one"): ["one"]}
    assert user.model.sockets or not (REAL and name == "codex")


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
