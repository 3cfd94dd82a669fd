"""Other people's coding agents, run inside the computer. Each has a module that describes it."""

NAMES = ("claude", "codex")
