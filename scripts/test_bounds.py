"""Checks that the bounds in pyproject.toml are true, and wide enough.

    python -m scripts.test_bounds [frameworks | core | adapters] [pytest arguments]

`frameworks` resolves us beside agent frameworks, and fails if that changes a framework's version.
`core` and `adapters` each install the lowest versions in a temporary virtualenv, and run the tests
that use them. They are apart because an adapter's framework needs newer versions than we do.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = str(Path(sys.executable).with_name("uv"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON = PROJECT["requires-python"].removeprefix(">=")

ADAPTERS = {"deepagents", "inspect", "openai-agents", "pydantic-ai"}
OTHER_EXTRAS = set(PROJECT["optional-dependencies"]) - ADAPTERS - {"all", "harbor"}
# Each framework, and the extras that must resolve beside it. CrewAI pins mcp 1, and we need 2.
FRAMEWORKS = {
    "crewai": OTHER_EXTRAS - {"mcp"},
    "google-adk": OTHER_EXTRAS,
    "litellm[proxy]": OTHER_EXTRAS,
    "strands-agents": OTHER_EXTRAS,
}
TEST_TOOLS = "hypothesis pytest pytest-asyncio pytest-timeout pytest-trio"
# The extras, what their tests need besides, and the tests.
LOWEST = {
    "core": (
        OTHER_EXTRAS,
        "hatchling matplotlib opentelemetry-sdk pandas<3 pip skills-ref uv watchfiles",
        "adapters/test_mcp.py agent assets browser cli console core files repl skills tools",
    ),
    "adapters": (
        ADAPTERS | {"fuse"},
        "langchain-tests",
        " ".join(f"adapters/test_{name.replace('-', '_')}.py" for name in sorted(ADAPTERS)),
    ),
}


def resolve(*options: str, also: str = "", extras: set[str] | None = None) -> list[str]:
    """The pins for the requirement `also` and, if `extras` are given, for us with those."""
    if extras is not None:
        options += ("pyproject.toml", *(f"--extra={name}" for name in sorted(extras)))
    command = [UV, "pip", "compile", "--quiet", "--no-header", "--no-annotate", *options, "-"]
    command += ["--python-version", OLDEST_PYTHON]
    done = subprocess.run(command, cwd=ROOT, input=also, stdout=subprocess.PIPE, text=True)
    return done.stdout.split() if done.returncode == 0 else sys.exit(done.returncode)


def beside_frameworks() -> bool:
    passed = True
    for framework, extras in FRAMEWORKS.items():
        prefix = framework.partition("[")[0] + "=="
        alone, with_us = (
            next(pin for pin in resolve(also=framework, extras=each) if pin.startswith(prefix))
            for each in (None, extras)
        )
        print(f"{alone}: {'ok' if alone == with_us else f'we would downgrade it to {with_us}'}")
        passed &= alone == with_us
    return passed


def at_lowest(group: str, arguments: list[str]) -> bool:
    extras, tools, tests = LOWEST[group]
    pins = resolve("--resolution=lowest-direct", extras=extras)
    print(f"{group}:", *pins, flush=True)
    with tempfile.TemporaryDirectory() as venv:
        Path(venv).chmod(0o755)  # Some tests run as another user.
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, venv], check=True)
        install = [UV, "pip", "install", "--quiet", "--no-compile", "--python", venv]
        subprocess.run([*install, *pins, *f"{TEST_TOOLS} {tools}".split(), "-e", ROOT], check=True)
        paths = arguments or [f"tests/{path}" for path in tests.split()]
        return subprocess.run([f"{venv}/bin/pytest", "-q", *paths], cwd=ROOT).returncode == 0


if __name__ == "__main__":
    results = [
        beside_frameworks() if part == "frameworks" else at_lowest(part, sys.argv[2:])
        for part in sys.argv[1:2] or ["frameworks", *LOWEST]
    ]
    sys.exit(not all(results))
