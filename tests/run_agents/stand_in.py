#!/usr/bin/env python3
"""Stands in for `claude -p PROMPT` and `codex exec PROMPT`, by the name that it is given.

It finds its hooks, its key and its API where the real one does, and calls hooks as that does.
"""

import json
import os
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

IS_CLAUDE = os.path.basename(sys.argv[0]) == "claude"
HOME = Path(os.environ["CLAUDE_CONFIG_DIR" if IS_CLAUDE else "CODEX_HOME"])
LOGIN = HOME / (".claude.json" if IS_CLAUDE else "auth.json")
CONVERSATION = HOME / "conversation.json"


def after(flag):
    return sys.argv[sys.argv.index(flag) + 1]


def hook(event, **fields):
    settings = Path(after("--settings")) if IS_CLAUDE else HOME / "hooks.json"
    for group in json.loads(settings.read_text())["hooks"].get(event, []):
        for each in group["hooks"]:
            given = json.dumps({"hook_event_name": event, "session_id": "one", **fields})
            done = subprocess.run(
                each["command"],
                shell=True,
                input=given.encode(),
                capture_output=True,
                timeout=each["timeout"],
                start_new_session=True,
            )
            assert (done.returncode, done.stdout) == (0, b""), done


def ask(said):
    if IS_CLAUDE:
        url, body = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", {"messages": said}
    else:
        url, body = json.loads(after("-c").partition("=")[2]) + "/responses", {"input": said}
    key = os.environ.get("ANTHROPIC_API_KEY" if IS_CLAUDE else "OPENAI_API_KEY")
    key = key or json.loads(LOGIN.read_text())["primaryApiKey"]
    data = json.dumps(body | {"tools": ["some"]}).encode()
    request = urllib.request.Request(url, data, {"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as response:
        events = [json.loads(line[5:]) for line in response if line.startswith(b"data:")]
    for event, following in zip(events, events[1:], strict=False):  # noqa: RUF007
        if (block := event.get("content_block", {})).get("name"):
            yield block["id"], block["name"], json.loads(following["delta"]["partial_json"])
        elif (item := event.get("item", {})).get("name") == "apply_patch":
            yield item["call_id"], "apply_patch", {"command": item["input"]}
        elif item.get("name"):
            given = json.loads(item["arguments"])
            yield item["call_id"], "Bash", {"command": given.pop("cmd"), **given}


def use(call):
    key, tool, given = call
    fields, output = {"tool_use_id": key, "tool_name": tool, "tool_input": given}, ""
    hook("PreToolUse", **fields)
    if tool == "Write":
        Path(given["file_path"]).write_text(given["content"])
    elif tool == "apply_patch":
        path, lines = re.search(r"(?s)Add File: (.*?)\n(.*)\*\*\* End", given["command"]).groups()
        Path(path).write_text(re.sub(r"(?m)^\+", "", lines))
    elif "rm -f" in given["command"] and not IS_CLAUDE:  # Codex reports no end for it.
        return "rejected"
    else:
        waits = not given.keys() & {"run_in_background", "yield_time_ms"}
        shell = subprocess.Popen(
            ["bash", "-c", f"{given['command']}\nexit" if IS_CLAUDE else given["command"]],
            env=os.environ | ({} if IS_CLAUDE else {"CODEX_TOOL_CALL_ID": key}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if waits else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        if waits:
            output = shell.communicate()[0].decode()
        elif not IS_CLAUDE:  # Codex reports no end for it.
            return output
    hook("PostToolUse", **fields)
    return output


def main():
    if "login" in sys.argv:
        return LOGIN.write_text(json.dumps({"primaryApiKey": input()}))
    if "logout" in sys.argv:
        return LOGIN.write_text("{}") if IS_CLAUDE else LOGIN.unlink()
    assert any(each.startswith("--dangerously") for each in sys.argv)
    goes_on = {"--continue", "resume"} & set(sys.argv) and CONVERSATION.exists()
    said = json.loads(CONVERSATION.read_text()) if goes_on else []
    hook("UserPromptSubmit", prompt=sys.argv[-1])
    said.append({"role": "user", "content": sys.argv[-1]})
    with ThreadPoolExecutor() as pool:
        while calls := list(ask(said)):
            said.append({"role": "tool", "content": list(pool.map(use, calls))})
    hook("Stop")
    CONVERSATION.write_text(json.dumps(said))
    return print("All done")


if __name__ == "__main__":
    main()
