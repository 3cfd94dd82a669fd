"""Packs this interpreter, its libraries and a folder of packages into one executable.

    python3 pack.py PACKAGES OUTPUT

launcher.c says how the result runs. It needs gcc, binutils and a static C library.
"""

import importlib.util
import json
import py_compile
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
FIRST_FD = 100

# Each of these brings libraries, which every start would load.
STANDARD_EXTENSIONS = {
    *("_asyncio", "_contextvars", "_ctypes", "_decimal", "_hashlib", "_json", "_opcode"),
    *("_queue", "_ssl", "_typing", "mmap", "resource", "termios"),
}
UNUSED = {
    *("__pycache__", "_cffi", "_tests", "_tools", "bin", "curses", "dbm", "dist-packages"),
    *("distutils", "ensurepip", "idlelib", "legacy", "lib2to3", "multiprocessing", "pydoc_data"),
    *("site-packages", "sqlite3", "test", "tkinter", "turtledemo", "unittest", "venv", "wsgiref"),
    *("xml", "xmlrpc"),
}


def modules(root: Path, suffix: str) -> Iterator[tuple[str, Path]]:
    """Each module's path in the package tree, with no suffix, and its file."""
    for path in sorted(root.rglob(f"*{suffix}")):
        parts = (*path.relative_to(root).parent.parts, path.name.partition(".")[0])
        if all(part.isidentifier() and part not in UNUSED for part in parts):
            yield "/".join(parts), path


def libraries(programs: list[Path]) -> tuple[Path, list[Path]]:
    """The loader and the shared libraries that these need."""
    listing = subprocess.check_output(["ldd", *programs], text=True)
    if "not found" in listing:
        sys.exit(f"a library is missing:\n{listing}")
    loader = re.findall(r"^\t(/\S+) \(", listing, re.MULTILINE)[0]
    return Path(loader), sorted(map(Path, set(re.findall(r"=> (/\S+)", listing))))


def write_zip(target: Path, sources: list[tuple[str, Path]]) -> None:
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for name, source in sources:
            compiled = importlib.util.cache_from_source(str(source))
            if not Path(compiled).exists():
                compiled = str(target.with_suffix(".pyc"))
                py_compile.compile(str(source), compiled, f"{name}.py", doraise=True)
            archive.write(compiled, f"{name}.pyc")


def header(parts: list[Path], arguments: list[str], variables: list[str]) -> str:
    lines = [f"#define FIRST_FD {FIRST_FD}"]
    for i, part in enumerate(parts):
        assembly = f'.pushsection .rodata\nstart{i}: .incbin "{part}"\nend{i}:\n.popsection'
        lines += [f"__asm__({json.dumps(assembly)});", f"extern const char start{i}[], end{i}[];"]
    table = (f'{{"{part.name}", start{i}, end{i}}}' for i, part in enumerate(parts))
    lines.append(f"static const struct part parts[] = {{{', '.join(table)}}};")
    for name, strings in (("arguments", arguments), ("variables", variables)):
        lines.append(f"static const char *{name}[] = {{{', '.join(map(json.dumps, strings))}}};")
    return "\n".join(lines) + "\n"


def pack(packages: Path, output: Path, work: Path) -> None:
    standard = Path(sysconfig.get_path("stdlib"))
    found = [
        *(
            each
            for each in modules(standard / "lib-dynload", ".so")
            if each[0] in STANDARD_EXTENSIONS
        ),
        *modules(packages, ".so"),
    ]
    python = Path(sys.executable).resolve()
    loader, shared = libraries([python, *(path for _, path in found)])
    extensions = {
        name.replace("/", "."): work / f"{name.replace('/', '.')}.so" for name, _ in found
    }
    for (_, path), stripped in zip(found, extensions.values(), strict=True):
        subprocess.run(["strip", "--strip-debug", "-o", stripped, path], check=True)

    archive = work / "modules.zip"
    parts = [loader, python, archive, *shared, *extensions.values()]
    at = {part: f"/proc/self/fd/{FIRST_FD + i}" for i, part in enumerate(parts)}
    table = work / "bundle_extensions.py"
    table.write_text(f"PATHS = { ({name: at[path] for name, path in extensions.items()})!r}\n")
    own = [("bundle", HERE / "bundle.py"), (table.stem, table)]
    write_zip(archive, [*modules(standard, ".py"), *modules(packages, ".py"), *own])

    # A library that is preloaded answers to its soname, so the loader never looks in the image.
    arguments = ["computerd", "--preload", ":".join(at[each] for each in shared)]
    arguments += ["--argv0", "computerd", at[python], "-BPSs", "-Xutf8"]
    arguments += ["-c", "import bundle; bundle.main()"]
    variables = [f"PYTHONPATH={at[archive]}", "PYTHONHOME=/proc/self/none", "PYTHONCOERCECLOCALE=0"]
    (work / "parts.h").write_text(header(parts, arguments, variables))
    compiler = ["gcc", "-O2", "-Wall", "-static", "-s", "-I", str(work)]
    subprocess.run([*compiler, "-o", output, HERE / "launcher.c"], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pack(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
