"""Lets a package export names without importing them, so that a short program starts quickly."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_exports(
    package: str, modules: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The package's `__getattr__`, `__dir__` and `__all__`. `modules` says where names are."""
    namespace = vars(sys.modules[package])

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(modules[name], package)
        namespace[name] = module if modules[name] == f".{name}" else getattr(module, name)
        return namespace[name]

    names = [name for name, module in modules.items() if module != f".{name}"]
    return find, lambda: sorted({*namespace, *modules}), names
