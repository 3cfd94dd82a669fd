"""What each command of a script can do to bytes that are not UTF-8, told from the script's text.

A command is lossy unless it is listed here, and tests/engines/test_bytes.py compares each listed
one that handles data with bash's.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import bashkit


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These neither print nor keep what is in a file or a pipe.
_NO_DATA = _names(
    ": [ [[ basename break cd chmod continue cp date declare dirname du echo exit export false "
    "find ln local ls mkdir mktemp mv printf pwd readlink realpath return rm rmdir seq set shift "
    "sleep stat test touch true unset wait which"
)
SUMMARISES = _names("cksum cmp md5sum od sha1sum sha256sum sha512sum wc")
CARRIES = _names(
    "base32 base64 bunzip2 bzcat bzip2 cat dd grep gunzip gzip head iconv split tail tar tr"
)
_PACKS = _names("bunzip2 bzcat bzip2 gunzip gzip openssl tar unzip zip")
_ENCODES = _names("base32 base64 basenc hexdump iconv xxd")
_DIGESTS = _names("b2sum cksum md5sum od sha1sum sha224sum sha256sum sha384sum sha512sum shasum")
_WRAPPERS = _names("builtin busybox command env nice nohup sudo time timeout xargs")
_SHELLS = _names(". bash eval sh source")

_ESCAPE = r"\\(?:x[89a-fA-F][0-9a-fA-F]|0?[23][0-7]{2})"
_ESCAPED_STRING = re.compile(rf"(?<![^\s=(<])\$'(?:[^'\\]|\\.)*?{_ESCAPE}")
_QUOTED_DOCUMENT = re.compile(r"""<<-?\s*(['"])(\w+)\1(.*\n)(?s:.*?)^\t*\2$""", re.MULTILINE)
_LOOP = re.compile(r"\b(?:do|trap)\s")

# The engine cannot be entered from the thread on which it is calling back.
_PARSING = ThreadPoolExecutor(1)


@dataclass(frozen=True)
class Stage:
    name: str
    lossy: bool = False  # It holds its data as UTF-8.
    may_make: bool = False  # Its output may be other than UTF-8 even if its input is not.
    makes: bool = False  # Its output is known to be.
    encodes: bool = False  # Its output would not show that its input was spoiled.
    miswrites: bool = False  # It writes two bytes where it is asked for one.


class Stages:
    """The commands of a command line and of the scripts that it runs, in the order written."""

    def __init__(self, command: str) -> None:
        self.all: list[Stage] = []
        self.in_order = True  # Whether data can pass only from an earlier stage to a later one.
        self._scripts: set[str] = set()
        self._add(command)

    @property
    def runs_scripts(self) -> bool:
        return bool(self._scripts)

    def note_file(self, name: str, data: bytes) -> None:
        """If the file is one that is being run, take its commands in."""
        base = name.rpartition("/")[2]
        looks_runnable = name.endswith(".sh") or data.startswith(b"#!")
        if base in self._scripts or ("" in self._scripts and looks_runnable):
            self.in_order = False
            self._add(data.decode(errors="replace"))

    def hidden_loss(self) -> tuple[Stage, Stage, Stage] | None:
        """A stage that may make bytes, one that would spoil them, and one that would hide it."""
        maker = next((each for each in self.all if each.may_make), None)
        if maker is None:
            return None
        start = self.all.index(maker) if self.in_order else 0
        rest = self.all[start:]
        lossy = next((each for each in rest if each.lossy and each is not maker), None)
        if lossy is None:
            return None
        rest = rest[rest.index(lossy) + 1 :] if self.in_order else rest
        encoder = next((each for each in rest if each.encodes and each is not maker), None)
        return (maker, lossy, encoder) if encoder else None

    def _add(self, script: str) -> None:
        try:
            analysis = _PARSING.submit(lambda: bashkit.Bash().analyze(script)).result()
        except bashkit.BashError:
            self.all.append(Stage("a script", lossy=True))
            return
        code = _QUOTED_DOCUMENT.sub(r"\3", script)
        self.in_order &= not (analysis.functions or _LOOP.search(code))
        if re.search("/dev/u?random", code):
            self.all.append(Stage("/dev/urandom", may_make=True))
        if _ESCAPED_STRING.search(code):
            self.all.append(Stage("$'…'", miswrites=True))
        if analysis.truncated:
            self.all.append(Stage("so long a script", lossy=True))
        commands = analysis.commands
        for command in commands:
            if command.is_assignment_only:
                continue
            for stage in self._stages(command.name, command.args, analysis.functions):
                if stage.name == "xxd -r":  # As the last stage, it leaves its mark.
                    stage = replace(stage, miswrites=command is not commands[-1])
                self.all.append(stage)
                prints_data = stage.name not in _NO_DATA | SUMMARISES or stage.may_make
                if command.context == "substitution" and prints_data:
                    self.all.append(Stage("$(…)", lossy=True))

    def _stages(
        self, name: str | None, words: Sequence[str | None], functions: Sequence[str]
    ) -> Iterator[Stage]:
        if name in functions:
            yield Stage("a function")
        elif name in _WRAPPERS:
            own = re.compile(r"-.*|[\d.]+[smh]?|\{\}|\w+=.*")
            inner = next((i for i, w in enumerate(words) if not (w and own.fullmatch(w))), None)
            if name == "xargs" and (inner is None or words[inner] in ("echo", "printf")):
                yield Stage(name, lossy=True)
            if inner is not None:
                yield from self._stages(words[inner], words[inner + 1 :], functions)
        elif name == "find":
            for i, word in enumerate(words[:-1]):
                if word in ("-exec", "-execdir", "-ok"):
                    yield from self._stages(words[i + 1], words[i + 2 :], functions)
        elif name is None or name in _SHELLS or "/" in name:
            yield Stage(name or "a computed command", lossy=True)
            for word in words if name in _SHELLS else [name]:
                self._scripts.add((word or "").rpartition("/")[2])
                if word and (name == "eval" or "-c" in words) and not word.startswith("-"):
                    self.in_order = False
                    self._add(word)
        else:
            yield _stage(name, words)


def _stage(name: str, words: Sequence[str | None]) -> Stage:
    line = " ".join(word or "$" for word in words)

    def has(letters: str, *long: str) -> bool:
        return bool(re.search("|".join([rf"(?<!\S)-[a-zA-Z]*[{letters}]", *long]), line))

    stage = Stage(
        name,
        lossy=name not in _NO_DATA | SUMMARISES | CARRIES,
        may_make=name in _PACKS or name == "dd",
        encodes=name in _PACKS | _ENCODES | _DIGESTS,
    )
    match name:
        case "printf" | "echo":
            escapes = name == "printf" or has("e")
            computed = None in (words if name == "echo" or "%b" in line else words[:1])
            makes = escapes and _escapes_other_bytes(line)
            lossy = name == "printf" and words[:1] == ["-v"] and makes
            return Stage(name, lossy, may_make=makes or (escapes and computed), makes=makes)
        case "base32" | "base64" | "basenc":
            return replace(stage, may_make=has("dD", "--decode"))
        case "head" | "tail" | "cut":
            return replace(stage, may_make=has("b" if name == "cut" else "c", "--bytes"))
        case "grep":
            return replace(stage, lossy=has("o", "--only", "--colou?r"))
        case "tar":
            return replace(stage, lossy=has("O", "--to-stdout", r"^[a-z]*O"))
        case "split":
            files = [w for w in words if not re.fullmatch(r"-.+|\d+[kKmM]?", w or "$")]
            return replace(stage, lossy=files[:1] in ([], ["-"]), may_make=has("b"))
        case "iconv":
            target = re.search(r"(?:-t ?|--to-code[= ])(\S+)", line.lower())
            if target and not re.match("utf-?8|(us-)?ascii", target[1]):
                return Stage(f"iconv -t {target[1]}", miswrites=True)
        case "xxd" if has("r"):
            return replace(stage, name="xxd -r", may_make=True)
        case "tr" | "sed" | "awk":
            return replace(stage, miswrites=bool(re.search(_ESCAPE, line)))
    return stage


def _escapes_other_bytes(text: str) -> bool:
    """Whether the escapes in it spell something that is not UTF-8."""
    for run in re.findall(f"(?:{_ESCAPE})+", text):
        codes = run.split("\\")[1:]
        if not is_utf_8(bytes(int(c[1:], 16) if c[0] == "x" else int(c, 8) for c in codes)):
            return True
    return False


def is_utf_8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
