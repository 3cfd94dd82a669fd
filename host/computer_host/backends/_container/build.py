"""What an engine needs to build an image that has computerd, taken from the installed packages."""

import importlib.util
import shutil
from pathlib import Path

# Where the Dockerfile expects each package, which is where a checkout has it.
_PACKAGES = {"computerd": "computerd", "computer_protocol": "protocol"}
_RECIPE = "computerd/computerd/image/Dockerfile"


def write_context(folder: Path) -> None:
    """Modes and times are left behind, so that all copies of a release share one cache."""
    for package, parent in _PACKAGES.items():
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        source = Path(spec.origin).parent
        for file in filter(Path.is_file, source.rglob("*")):
            name = file.relative_to(source)
            if not {"__pycache__", "conformance"} & set(name.parts):
                (target := folder / parent / package / name).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(file, target)
    shutil.copyfile(folder / _RECIPE, folder / "Dockerfile")


def build_command(engine: str, version: str, base: str, toolchain: str, tag: str) -> list[str]:
    """All but the context. `version` is what the engine says to --version."""
    command = [engine, "build", f"--tag={tag}"]
    # In Podman's own format, an image cannot have a health check.
    command += ["--format=docker", "--layers"] if "podman" in version.lower() else []
    return [*command, f"--build-arg=BASE={base}", f"--build-arg=TOOLCHAIN={toolchain}"]
