"""OpenAI's Codex CLI."""

import json

from .._common.root import ROOT_PATH
from .description import Agent, Setup, Situation, hooks

_HOOKS = hooks(UserPromptSubmit="prompt", PreToolUse="begin", PostToolUse="end", Stop="rest")
_FIRST_START = f"""\
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
plugins = false  # Their catalogue is on hosts that are not allowed.

[projects."{ROOT_PATH}"]
trust_level = "trusted"
"""
_UNASKING = "--dangerously-bypass-approvals-and-sandbox"
# Codex refuses that flag beside any of these. Then we give settings, which they outrank.
_OWN_CHOICES = (_UNASKING, "--yolo", "-a", "--ask-for-approval", "--approve-for-me")
_AS_DEFAULTS = ["-c", 'sandbox_mode="danger-full-access"', "-c", 'approval_policy="never"']
_FLAGS = (
    "--dangerously-bypass-hook-trust",
    "--no-daemon",  # Its tool calls would be made by a server that outlives it.
)


def _set_up(given: Situation) -> Setup:
    arguments = [each for each in _FLAGS if each not in given.arguments]
    has_chosen = any(each.partition("=")[0] in _OWN_CHOICES for each in given.arguments)
    arguments += _AS_DEFAULTS if has_chosen else [_UNASKING]
    if given.base_url:
        arguments += ["-c", f"openai_base_url={json.dumps(given.base_url)}"]
    for variable in given.keys:  # Its own provider reads no variable in an interactive session.
        url = json.dumps(given.base_url or f"https://{AGENT.api}/v1")
        provider = f'name="OpenAI", base_url={url}, env_key="{variable}", supports_websockets=true'
        arguments += ["-c", f"model_providers.lent={{{provider}}}", "-c", 'model_provider="lent"']
    return Setup(
        [*arguments, *given.arguments],
        {"CODEX_HOME": given.home},
        files={"hooks.json": json.dumps(_HOOKS)},
        seeds={"config.toml": _FIRST_START},
    )


AGENT = Agent(
    name="codex",
    title="Codex",
    package="@openai/codex",
    natives=["vendor/*/bin/codex", "vendor/*/codex/codex"],
    manifest="codex-package.json",
    api="api.openai.com",
    base_url_variable="OPENAI_BASE_URL",
    keys=["CODEX_API_KEY", "OPENAI_API_KEY"],
    needless=["raw.githubusercontent.com"],  # For announcements, which no setting turns off.
    login_hosts=["auth.openai.com", "chatgpt.com"],
    login_command=["login", "--device-auth"],
    logins={"auth.json": b"{"},
    linked=["auth.json", "config.toml"],
    unattended=["exec", "e", "review"],
    resume="resume --last",
    shells=["Bash"],
    edits=["apply_patch"],
    passive=["update_plan", "view_image", "spawn_agent", "wait_agent", "request_user_input"],
    set_up=_set_up,
)
