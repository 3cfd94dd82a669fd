"""Lets a package export names without importing them, so that a short program starts quickly."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. `modules` says where each name is defined."""
    namespace = vars(sys.modules[package])

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(modules[name], package)
        namespace[name] = module if modules[name] == f".{name}" else getattr(module, name)
        return namespace[name]

    return find, lambda: sorted({*namespace, *modules})
