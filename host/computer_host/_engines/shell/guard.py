"""Keeps data that the shell may have corrupted out of the workspace.

The interpreter's text commands and variables hold only UTF-8, and put U+FFFD in place of any other
byte. A later command can hide that mark, so the rule does not go by what is written:

    A line that has a text command cannot write once it has met bytes that are not UTF-8.

It meets them in a file, in its input, or in the output of a producer such as `base64 -d`. The shell
shows us that output where it can. In a script it cannot, and we assume the worst.
"""

import posixpath
import re

from . import syntax
from .syntax import ARGUMENTS, HIGH_ESCAPE, INTO_ARGUMENTS, is_utf_8

_REPLACEMENT = "\ufffd".encode()
_SPELLS_REPLACEMENT = re.compile(rb"(?i)\xef\xbf\xbd|\\u0*fffd|\\xef\\xbf\\xbd")
_NESTED_OUTPUT_CAP = 10 << 20
_QUOTED_DOCUMENT = re.compile(r"""<<-?\s*(['"])(\w+)\1(.*\n)(?s:.*?)^\t*\2$""", re.MULTILINE)
_SCRATCH = re.compile(r"(?<![\w.])/(?:tmp|home|root|var|dev/shm)\b|mktemp|~/|\$\{?(?:HOME|TMP)")
_PACKER = re.compile(r"\b(?:bzip2|gzip|split|tar|zip) ")
_ENCODER = re.compile(r"\b(?:base(?:32|64|nc)|\w*zip2?|hexdump|iconv|od|tar|\w+sum|xxd)\b")
_PRINTS = re.compile(rf"\b(?:printf|echo +-\w*e\w*) +({ARGUMENTS})")
_COMPUTED_FORMAT = re.compile(r"""\becho +-\w*e.*[$`]|\bprintf +(?:"[^"]*|[^\s'"]*)[$`]|%b""")
_NESTED_SHELL = re.compile(r"\b(?:ba)?sh\s+[-<]|\|\s*(?:ba)?sh\b")
_NUL = re.compile(r"\bprintf\b.*\\x0(?![1-9a-fA-F])")
# The interpreter writes a character, in UTF-8, where these ask for one byte.
_WRONG_BYTES = re.compile(
    rf"""(?<![^\s=(<])(\$')(?:[^'\\]|\\.)*?{HIGH_ESCAPE}
    | \b(tr|sed|awk)\ {INTO_ARGUMENTS}{HIGH_ESCAPE}
    | \b(iconv)\ {ARGUMENTS}(?:-t\ ?|--to-code[=\ ])["']?(?!(?i:utf-?8|(?:us-)?ascii))[\w$]""",
    re.VERBOSE,
)


class Guard:
    """Tell it everything that one command line reads, and ask it before each write."""

    def __init__(self, line: str) -> None:
        self.last_binary = b""
        self.watch: set[str] = set()  # The producers whose output the shell must pass to `note`.
        commands = list(syntax.commands(line))
        self._text_command = next((words[0] for words, is_text in commands if is_text), "")
        self._scripts = {
            posixpath.basename(word)
            for words, _ in commands
            if syntax.SHELL.fullmatch(words[0])
            for word in words[:2]
        }
        self._code = self._binary_source = self._unsupported = ""
        self._has_replacement = self._computes_format = False
        self._bytes_read = 0
        self._crlf_files: set[str] = set()
        self._searched: set[str] | None = None
        self._skipped: set[str] = set()
        code = line if self._scripts else _QUOTED_DOCUMENT.sub(r"\3", line)
        nested = self._scripts and (_NESTED_SHELL.search(code) or _SCRATCH.search(code))
        self._note_code(code, nested=bool(nested))
        watchable = self._text_command and not syntax.PIPED_LOOP.search(code)
        for (name, *arguments), _ in commands if watchable else ():
            if name == "$":  # A computed name or option may turn out to be a producer's.
                self.watch |= syntax.PRODUCERS
            elif name in syntax.PRODUCERS and arguments[:1] == ["$"]:
                self.watch.add(name)
        self.note("the command", code.encode(errors="surrogateescape"))

    def set_searching(self, searching: bool) -> None:
        """While a recursive grep runs. It reads every file, but prints nothing of a binary one."""
        self._searched = set() if searching else None
        self._skipped.clear()

    def note_listing(self, folder: str) -> None:
        if self._searched is not None:
            self._searched.add(folder)

    def note(self, name: str, data: bytes) -> None:
        """The line has read `data` from `name`."""
        self._bytes_read += len(data)
        searched = posixpath.dirname(name) in (self._searched or ())
        is_script = name.endswith(".sh") or data[:2] == b"#!"
        if self._scripts and (is_script or posixpath.basename(name) in self._scripts):
            self._note_code(re.sub(r"(?m)^\s*#.*", "", data.decode(errors="replace")), nested=True)
        if b"\r\n" in data:
            self._crlf_files.add(name)
        if not is_utf_8(data):
            self.last_binary = data
            if searched and b"\0" in data and name not in self._skipped:
                self._skipped.add(name)  # If it is read again, that is by another command.
            else:
                self._binary_source = name
        elif (name in ("openssl", "xxd") and _REPLACEMENT in data) or (  # Corrupted already.
            self._computes_format and syntax.escapes_binary(data.decode())
        ):
            self._binary_source = name
        else:
            self._has_replacement |= bool(_SPELLS_REPLACEMENT.search(data))

    def refusal(self, name: str, data: bytes, *, odd_names: bool) -> str:
        """Why `data` must not be written to `name`, or an empty string."""
        if self._text_command and (self._binary_source or self.is_marked(data)):
            source = f" of {self._binary_source}" if self._binary_source else ""
            return (
                f"{self._text_command} could corrupt bytes{source} that are not UTF-8: "
                "convert them, or run it as a separate command"
            )
        # The rest are faults of single commands.
        if odd_names and (encoder := _ENCODER.search(self._code)):
            return f"{encoder[0]} could corrupt file names that are not UTF-8"
        hidden = self._bytes_read > _NESTED_OUTPUT_CAP and _ENCODER.search(self._code)
        if self._scripts and (hidden or len(data) == _NESTED_OUTPUT_CAP):
            return "a script's output may have been cut at 10 MiB: redirect inside the script"
        if name in self._crlf_files and b"\r\n" not in data and re.search(r"\bpatch\s", self._code):
            return "the light shell's patch would change every CRLF to LF"
        return self._unsupported

    def is_marked(self, data: bytes) -> bool:
        """Whether it is text with a U+FFFD that none of the line's sources had."""
        return not self._has_replacement and _REPLACEMENT in data and is_utf_8(data)

    def _note_code(self, code: str, *, nested: bool) -> None:
        """Shell functions watch producers and fix printf, and a `nested` shell has none of them."""
        self._code += f"{code}\n"
        self._computes_format |= bool(_COMPUTED_FORMAT.search(code))
        if wrong := _WRONG_BYTES.search(code):
            name = next(filter(None, wrong.groups())).replace("$'", "$'…'")
            self._unsupported = f"the light shell's {name} writes only UTF-8: use printf for a byte"
        if nested and _NUL.search(code):
            self._unsupported = "in a script, the light shell's printf drops \\x00: write \\000"
        if not self._text_command:
            return
        scratch = _SCRATCH.search(self._code)  # We do not see what is read outside the workspace.
        for name, watchable in syntax.producers(code, trust_files=not scratch):
            if nested or not watchable or (name == "printf" and "\\x0" in code):
                self._binary_source = name
            else:
                self.watch.add(name)
        if scratch and (packer := _PACKER.search(code)):
            self._binary_source = packer[0].strip()
        if any(map(syntax.escapes_binary, _PRINTS.findall(code))):
            self._binary_source = "printf"
