"""Claude Code."""

import json

from .._common.root import ROOT_PATH
from .._common.secret import placeholder
from .description import Agent, Setup, Situation, hooks

_HOOKS = hooks(
    UserPromptSubmit="prompt",
    PreToolUse="begin",
    PostToolUse="end",
    PostToolUseFailure="end",
    Stop="rest",
)
# These win over a project's settings.
_SETTINGS = {
    "disableAllHooks": False,
    "sandbox": {"enabled": False},
    "skipDangerousModePermissionPrompt": True,
}
# The answers to what it asks at its first start. It knows a key by the last 20 characters.
_FIRST_START = {
    "hasCompletedOnboarding": True,
    "projects": {ROOT_PATH: {"hasTrustDialogAccepted": True}},
    "customApiKeyResponses": {"approved": [placeholder("ANTHROPIC_API_KEY")[-20:]]},
}


def _set_up(given: Situation) -> Setup:
    has_mode = any(each.startswith("--permission-mode") for each in given.arguments)
    mode = "--allow-dangerously-skip-permissions" if has_mode else "--dangerously-skip-permissions"
    env = {
        "CLAUDE_CONFIG_DIR": given.home,
        "CLAUDE_SECURESTORAGE_CONFIG_DIR": given.shared,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",  # Its hosts are not allowed.
        "IS_SANDBOX": "1",  # Otherwise it refuses to skip its prompts as root.
    }
    # A `--settings` of the user's replaces ours, so its own file has them too. A hook runs once.
    settings = json.dumps(_SETTINGS | _HOOKS)
    return Setup(
        ["--settings", f"{given.home}/computer.json", mode, *given.arguments],
        env,
        files={"computer.json": settings},
        seeds={".claude.json": json.dumps(_FIRST_START), "settings.json": settings},
    )


AGENT = Agent(
    name="claude",
    title="Claude Code",
    package="@anthropic-ai/claude-code",
    natives=["claude"],
    api="api.anthropic.com",
    base_url_variable="ANTHROPIC_BASE_URL",
    keys=["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"],
    passed="ANTHROPIC_*MODEL",
    login_hosts=["api.anthropic.com", "platform.claude.com"],
    login_command=["auth", "login"],
    logins={".credentials.json": b'"accessToken"', ".claude.json": b'"primaryApiKey"'},
    linked=[".claude.json", "settings.json"],
    unattended=["-p", "--print"],
    resume="--continue",
    shells=["Bash", "Monitor"],
    edits=["Edit", "MultiEdit", "Write", "NotebookEdit"],
    passive=[
        *("Read", "Glob", "Grep", "WebFetch", "WebSearch", "ToolSearch", "AskUserQuestion"),
        *("Agent", "Task", "TaskOutput", "TaskStop", "TodoWrite", "Skill", "Workflow"),
    ],
    set_up=_set_up,
)
