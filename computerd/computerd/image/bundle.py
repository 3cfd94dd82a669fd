"""Starts the daemon inside the self-contained computerd."""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec


class _Extensions:
    """Finds compiled modules, which cannot be imported from a zip file."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        as_package = self._paths.get(f"{name}.__init__")
        if not (file := as_package or self._paths.get(name)):
            return None
        spec = ModuleSpec(name, ExtensionFileLoader(name, file), origin=file)
        spec.has_location = True
        if as_package:
            spec.submodule_search_locations = [f"{sys.path[0]}/{name.replace('.', '/')}"]
        return spec


def main() -> None:
    from bundle_extensions import PATHS  # type: ignore[import-not-found]  # pack.py writes it.

    sys.meta_path.insert(0, _Extensions(PATHS))
    import ctypes

    # The image's nsswitch.conf may name plug-ins that were built for another C library.
    for database, sources in ((b"hosts", b"files dns"), (b"passwd", b"files")):
        ctypes.CDLL(None)["__nss_configure_lookup"](database, sources)

    from computerd.main import main

    main()
