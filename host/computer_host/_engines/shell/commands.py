"""Commands that the interpreter cannot do on a mounted filesystem, or does wrongly."""

import getopt
import io
import itertools
import posixpath
import re
import string
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import bashkit

from .files import ROOT, WorkspaceFiles

# The interpreter's printf drops \x00 from its format, and keeps a NUL that is written in octal.
PRINTF = r"""
printf() {
    local __before=() __format
    if [[ $1 == -v ]]; then __before=(-v "$2"); shift 2; fi
    if [[ $1 == -- ]]; then shift; fi
    __format=${1//'\\'/'\134'}
    while [[ $__format =~ ^(.*)\\x0([^0-9a-fA-F].*)?$ ]]; do
        __format="${BASH_REMATCH[1]}\\000${BASH_REMATCH[2]}"
    done
    builtin printf "${__before[@]}" -- "${__format//'\x00'/'\000'}" "${@:2}"
}
"""

# Tells the guard which reads are a recursive search's.
GREP = r"""
grep() {
    __searching "$@" < /dev/null
    local __status=0
    command grep "$@" || __status=$?
    __searching < /dev/null
    return $__status
}
"""
RECURSIVE_GREP = re.compile(r"\bgrep\b.*\s(?:-[a-zA-Z]*[rR]|--recursive)")

# Shows the guard what a command prints, which a pipe would hide from it.
WATCH = r"""
NAME() {
    local __status=0 __output=/dev/.watched/NAME/$RANDOM$RANDOM
    command NAME "$@" > $__output || __status=$?
    command cat $__output
    return $__status
}
"""


class Commands:
    def __init__(self, files: WorkspaceFiles) -> None:
        self._files = files
        self.table: dict[str, Any] = {
            "touch": _command(self._touch, "acmd:r:"),
            "ln": _command(self._ln, "sfnT"),
            "split": _command(_split, "a:b:dl:", default=["-"]),
            "__searching": self._searching,
        }

    def _searching(self, context: Any) -> bashkit.BuiltinResult:
        line = " ".join(["grep", *context.argv])
        as_text = re.search(r"\s(?:-[a-zA-Z]*[az]|--text|--binary-files|--null-data)", line)
        self._files.guard.set_searching(bool(RECURSIVE_GREP.match(line)) and not as_text)
        return bashkit.BuiltinResult()

    def _touch(self, context: Any, options: dict[str, str], paths: list[str]) -> None:
        time = None
        if "-r" in options:
            time = int(context.fs.stat(_absolute(context, options["-r"]))["modified"] * 1e9)
        elif "-d" in options:
            time = _nanoseconds(options["-d"])
        for path in (_absolute(context, each) for each in paths):
            if "-c" not in options and not context.fs.exists(path):
                context.fs.append_file(path, b"")
            if _in_workspace(path) and context.fs.exists(path):
                self._files.ask("touch", path, time)

    def _ln(self, context: Any, options: dict[str, str], paths: list[str]) -> None:
        *targets, last = paths if len(paths) > 1 else [*paths, "."]
        last = _absolute(context, last)
        into = "-T" not in options and self._is_directory(context, last, "-n" not in options)
        if len(targets) > 1 and not into:
            raise ValueError(f"{paths[-1]} is not a directory")
        for target in targets:
            path = posixpath.join(last, posixpath.basename(target.rstrip("/"))) if into else last
            if _in_workspace(path):
                source = target if "-s" in options else _absolute(context, target)
                self._files.ask("link", source, path, "-s" in options, "-f" in options)
            elif "-s" in options:
                context.fs.symlink(target, path)
            else:
                raise ValueError(f"hard links can be made only in {ROOT}")

    def _is_directory(self, context: Any, path: str, follow: bool) -> bool:
        if not _in_workspace(path):
            return bool(
                context.fs.exists(path) and context.fs.stat(path)["file_type"] == "directory"
            )
        try:
            return bool(self._files.ask("stat", path, follow)[0][1] == "directory")
        except OSError:
            return False


def _split(context: Any, options: dict[str, str], paths: list[str]) -> None:
    """The interpreter's own drops the CR of a CRLF."""
    source, prefix = [*paths, "x"][:2]
    if source == "-":
        data = (context.stdin or "").encode()
    else:
        data = context.fs.read_file(_absolute(context, source))
    count = re.fullmatch(r"0*([1-9]\d*)([kKmM]?)", options.get("-b", options.get("-l", "1000")))
    if not count:
        raise ValueError("the size must be a number above 0, with K or M if you like")
    size = int(count[1]) << {"": 0, "k": 10, "m": 20}[count[2].lower()]
    if "-b" in options:
        parts = [data[start : start + size] for start in range(0, len(data), size)]
    else:
        lines = io.BytesIO(data).readlines()
        parts = [b"".join(lines[start : start + size]) for start in range(0, len(lines), size)]
    letters = string.digits if "-d" in options else string.ascii_lowercase
    length = min(int(options.get("-a", 2)), 20)
    if len(parts) > len(letters) ** length:
        raise ValueError(f"{len(parts)} parts need longer suffixes: raise -a")
    for part, suffix in zip(parts, itertools.product(letters, repeat=length), strict=False):
        context.fs.write_file(_absolute(context, prefix + "".join(suffix)), part)


def _command(
    work: Callable[[Any, dict[str, str], list[str]], None], flags: str, default: Sequence[str] = ()
) -> Any:
    def run(context: Any) -> bashkit.BuiltinResult:
        try:
            options, paths = getopt.gnu_getopt(context.argv, flags)
            if not (paths := paths or list(default)):
                raise ValueError("missing file operand")
            work(context, dict(options), paths)
        except (getopt.GetoptError, OSError, RuntimeError, ValueError) as error:
            problem = getattr(error, "strerror", None) or error
            line = " ".join([context.name, *context.argv])
            return bashkit.BuiltinResult(stderr=f"{line}: {problem}\n", exit_code=1)
        return bashkit.BuiltinResult()

    return run


def _absolute(context: Any, path: str) -> str:
    return posixpath.normpath(posixpath.join(str(context.cwd), path))


def _in_workspace(path: str) -> bool:
    return f"{path}/".startswith(f"{ROOT}/")


def _nanoseconds(date: str) -> int:
    if date.startswith("@"):
        return int(float(date[1:]) * 1e9)
    moment = datetime.fromisoformat(date)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e9)
