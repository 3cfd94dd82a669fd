"""Reads a Dockerfile into instructions, and refuses all that cannot be built, before any runs."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

import msgspec

from computer_protocol import limits

from ..._files.encoding import detect
from ..description import SystemImageError
from ..sources import blaming
from . import words

LARGEST: Final = limits.MIB
# What they say is for whoever starts a container, and nobody does.
METADATA: Final = (
    "CMD",
    "ENTRYPOINT",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "STOPSIGNAL",
)
_OPTIONS: Final = {
    "FROM": ("platform",),
    "RUN": (),
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link"),
    **dict.fromkeys(["ENV", "ARG", "WORKDIR", "USER", "SHELL", "VOLUME"], ()),
}
_LONGEST_TITLE: Final = 200
_DIRECTIVE: Final = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.*?)\s*", re.IGNORECASE)
_OPTION: Final = re.compile(r"--([^\s=]+)(?:=(\S*))?\s*")
_HERE: Final = re.compile(
    r""""(?:\\.|[^"\\])*"|'[^']*'|\\.|"""
    r"""(?<!\S)\d*<<(?P<dash>-?)(?P<gap>\s*)(?P<quote>["']?)(?P<name>[\w.-]+)(?P=quote)(?!\S)"""
)
_REMOTE: Final = re.compile(r"\w+://|git@")


class Document(NamedTuple):
    """A here-document. `marker` is how the instruction spells it, such as `<<EOF`."""

    marker: str
    name: str
    text: str
    expands: bool


@dataclass(frozen=True)
class Instruction:
    file: str
    line: int
    keyword: str
    options: Mapping[str, str]
    text: str
    documents: tuple[Document, ...]
    escape: str

    @property
    def title(self) -> str:
        options = [f"--{name}={value}".rstrip("=") for name, value in self.options.items()]
        title = " ".join([f"{self.file}:{self.line}", self.keyword, *options, *self.text.split()])
        return title if len(title) <= _LONGEST_TITLE else f"{title[:_LONGEST_TITLE]}..."

    @property
    def as_json(self) -> list[str] | None:
        """Its arguments, if they are a list in JSON."""
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(self.text, type=list[str])
        return None

    @property
    def arguments(self) -> list[str]:
        listed = self.as_json
        return words.split(self.text, self.escape) if listed is None else listed

    def expand(self, text: str, variables: Mapping[str, str] | None) -> str:
        return words.expand(text, variables, self.escape)

    def assignments(self, variables: Mapping[str, str] | None) -> dict[str, str | None]:
        """Those of an ENV or an ARG. None is for an ARG with no default."""
        pairs = [each.partition("=") for each in words.split(self.text, self.escape)]
        if self.keyword == "ENV" and not pairs[0][1] and len(pairs) > 1:
            pairs = [(pairs[0][0], "=", self.text.removeprefix(pairs[0][0]).lstrip())]
        for name, equals, _ in pairs:
            if not name or (self.keyword == "ENV" and not equals):
                raise SystemImageError(f"expected NAME=VALUE, and found {name + equals!r}")
        return {
            self.expand(name, variables): self.expand(value, variables) if equals else None
            for name, equals, value in pairs
        }


def parse(data: bytes, file: str) -> list[Instruction]:
    if len(data) > LARGEST:
        raise SystemImageError(f"{file} is over the limit of {LARGEST >> 20} MiB")
    if not (encoding := detect(data)) or "\0" in (text := encoding.text(data)):
        raise SystemImageError(f"{file} is not text")
    lines = re.split(r"\r\n|\n" if "\n" in text else r"\r", text)
    instructions = list(_Lines(lines, file).instructions())
    first = next((each for each in instructions if each.keyword != "ARG"), None)
    if first is None:
        raise SystemImageError(f"{file} has no FROM")
    if first.keyword != "FROM":
        raise SystemImageError(f"{first.title}: only ARG may come before the first FROM")
    return instructions


def check_sources(instruction: Instruction, sources: list[str]) -> None:
    if any(_REMOTE.match(each) for each in sources):
        raise SystemImageError(
            f"{instruction.keyword} of a URL is not supported; fetch it with RUN, as by curl or git"
        )


def parse_mode(text: str) -> int:
    if not re.fullmatch("0?[0-7]{1,4}", text):
        raise SystemImageError(f"--chmod takes a number in octal, such as 755, and not {text!r}")
    return int(text, 8)


class _Lines:
    def __init__(self, lines: list[str], file: str) -> None:
        self._lines, self._file = lines, file
        self._at = 0
        self._escape = "\\"
        for number, line in enumerate(lines, 1):
            if not (found := _DIRECTIVE.fullmatch(line)):
                break
            if found[1].lower() == "escape":
                if found[2] not in ("\\", "`"):
                    raise SystemImageError(f"{file}:{number}: the escape must be \\ or `")
                self._escape = found[2]

    def instructions(self) -> Iterator[Instruction]:
        while (text := self._next()) is not None:
            line = self._at
            while text.rstrip(" \t").endswith(self._escape):
                text = text.rstrip(" \t")[:-1] + (self._next() or "")
            if text.strip():
                keyword, *rest = text.split(None, 1)
                with blaming(f"{self._file}:{line}"):
                    instruction = self._instruction(line, keyword.upper(), "".join(rest).strip())
                    _check(instruction)
                yield instruction

    def _next(self) -> str | None:
        """The next line that is neither empty nor a comment."""
        while self._at < len(self._lines):
            line, self._at = self._lines[self._at], self._at + 1
            if line.strip() and not line.lstrip().startswith("#"):
                return line
        return None

    def _instruction(self, line: int, keyword: str, text: str) -> Instruction:
        if keyword not in _OPTIONS and keyword not in METADATA:
            raise SystemImageError(f"the instruction {keyword[:100]} is not supported")
        options = {}
        while keyword in _OPTIONS and (found := _OPTION.match(text)):
            if found[1] not in _OPTIONS[keyword]:
                raise SystemImageError(f"{keyword} --{found[1]} is not supported")
            if not (found[2] or found[1] == "link"):
                raise SystemImageError(f"{keyword} --{found[1]} needs a value, after =")
            options[found[1]], text = found[2] or "", text[found.end() :]
        documents = tuple(self._documents(text)) if keyword in ("RUN", "COPY", "ADD") else ()
        return Instruction(self._file, line, keyword, options, text, documents, self._escape)

    def _documents(self, text: str) -> Iterator[Document]:
        for found in _HERE.finditer(text):
            if not (name := found["name"]):
                continue
            rest = self._lines[self._at :]
            rest = [each.lstrip("\t") for each in rest] if found["dash"] else rest
            if name in rest:
                body = rest[: rest.index(name)]
                self._at += len(body) + 1
                yield Document(found[0], name, "\n".join([*body, ""]), not found["quote"])
            elif not found["gap"]:  # Otherwise it may be a shift, as in $((1 << 20)).
                raise SystemImageError(f"no line ends the here-document {name}")


def _check(instruction: Instruction) -> None:
    keyword, arguments = instruction.keyword, instruction.arguments
    if keyword in METADATA:
        return
    if not arguments:
        raise SystemImageError(f"{keyword} needs an argument")
    for value in instruction.options.values():
        instruction.expand(value, None)
    if "$" not in (mode := instruction.options.get("chmod", "$")):
        parse_mode(instruction.expand(mode, None))
    if keyword in ("ENV", "ARG"):
        instruction.assignments(None)
    elif keyword == "SHELL" and not instruction.as_json:
        raise SystemImageError('SHELL takes a list in JSON, such as ["/bin/bash", "-c"]')
    elif keyword == "FROM" and not re.fullmatch(
        r"(?i)\S+(\s+AS\s+[a-z][\w.-]*)?", instruction.text
    ):
        raise SystemImageError("expected FROM IMAGE, or FROM IMAGE AS NAME")
    elif keyword in ("COPY", "ADD"):
        if len(arguments) < 2:
            raise SystemImageError(f"{keyword} needs a source and a destination")
        check_sources(instruction, [instruction.expand(each, None) for each in arguments])
        for document in instruction.documents:
            if document.expands:
                words.expand_document(document.text, None)
    elif keyword not in ("RUN", "SHELL"):
        instruction.expand(instruction.text, None)
