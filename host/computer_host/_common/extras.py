import importlib.util

from .errors import ComputerError


def require(module: str, *, extra: str, error: type[ComputerError] = ComputerError) -> None:
    """Raise an error that says what to install, if an optional dependency is missing."""
    if importlib.util.find_spec(module) is None:
        raise error(f"{module} is not installed: reinstall computerd with its [{extra}] extra")
