"""Keeps data that the engine may have spoiled from being stored.

The engine's text commands and variables hold only UTF-8. They put U+FFFD in place of other bytes,
and some take an escape such as \\351 for a character when it means a byte. A later stage can hide
that, so `risk` goes by what the script runs and what it has read, and not by what it writes.

`damage` looks in the data for marks that its sources do not explain: those above, a nested shell's
output cut at a fixed size, and the carriage returns that `patch` drops.
"""

import posixpath
import re

from .stages import Stages, is_utf_8

_REPLACEMENT = "\ufffd".encode()
_OUTPUT_CAP = 10 << 20
_HIGH_ESCAPE = re.compile(rb"\\(?:x([89a-fA-F][0-9a-fA-F])|([23][0-7]{2}))")
_LATIN_1 = re.compile(rb"[\xc2\xc3][\x80-\xbf]")
_PRINTS_NUL = re.compile(rb"\bprintf\b[^\n]{0,1000}\\x0(?![1-9a-fA-F])")
_DROPS_NUL = "in a script, the light shell's printf drops \\x00: write \\000 for it"
_PATCH = re.compile(rb"(?<![\w./-])patch\s")
_NESTED_SHELL = re.compile(rb"\b(?:ba)?sh\s+-")
_NAMES_REPLACEMENT = re.compile(rb"(?i)\\u0*fffd|\\xef\\xbf\\xbd")


class Guard:
    """Tell it everything that one command reads, then ask it about what the command writes."""

    def __init__(self, command: bytes) -> None:
        self.last_binary = b""
        self._stages = Stages(command.decode(errors="replace"))
        self._binary_source = ""
        self._exposed = ""  # A source of other bytes that any stage may have been given.
        self._searched: set[str] | None = None
        self._passed_over: set[str] = set()
        self._marked_lines: set[bytes] = set()
        self._has_replacement = False
        self._byte_escapes: set[bytes] = set()
        self._latin_1: set[bytes] = set()
        self._read_full_size = False
        self._bytes_read = 0
        self._runs_patch = False
        self._crlf_files: set[str] = set()
        # The mended printf is a function, which scripts and nested shells do not inherit.
        self._drops_nul = bool(_NESTED_SHELL.search(command) and _PRINTS_NUL.search(command))
        self._note_script(command)
        self.note("the command", command)

    def set_searching(self, searching: bool) -> None:
        """While a recursive grep runs. It reads every file, but prints nothing of a binary one."""
        self._searched = set() if searching else None
        self._passed_over.clear()

    def note_listing(self, folder: str) -> None:
        if self._searched is not None:
            self._searched.add(folder)

    def note(self, name: str, data: bytes) -> None:
        self._stages.note_file(name, data)
        self._bytes_read += len(data)
        searched = posixpath.dirname(name) in (self._searched or ())
        if not searched and (name.endswith(".sh") or data.startswith(b"#!")):
            self._note_script(data)
            self._drops_nul |= bool(_PRINTS_NUL.search(data))
        if b"\r\n" in data:
            self._crlf_files.add(name)
        self._read_full_size |= len(data) == _OUTPUT_CAP
        if data.isascii():
            return
        self._latin_1.update(each[0] for each in _LATIN_1.finditer(data))
        if lines := _marked_lines(data):
            self._marked_lines |= lines
            self._has_replacement = True
        if not is_utf_8(data):
            self._binary_source, self.last_binary = name, data
            # A second read is another command's.
            if searched and b"\0" in data and name not in self._passed_over:
                self._passed_over.add(name)
            else:
                self._exposed = name

    def risk(self, odd_names: bool) -> str:
        """Why nothing that the command writes from now on can be trusted, or an empty string."""
        stages = self._stages.all
        source = self._exposed or next((each.name for each in stages if each.makes), "")
        for stage in stages:
            if stage.miswrites:
                return f"the light shell's {stage.name} writes only UTF-8: use printf for a byte"
            if stage.lossy and source:
                return (
                    f"{stage.name} could spoil bytes of {source} that are not UTF-8: "
                    "convert them, or run it as a separate command"
                )
            if stage.encodes and odd_names:
                return f"{stage.name} could spoil file names that are not UTF-8"
            if stage.encodes and self._stages.runs_scripts:
                if self._drops_nul:
                    return _DROPS_NUL
                if self._bytes_read > _OUTPUT_CAP:
                    return f"{stage.name} could hide that a script's output was cut at 10 MiB"
        if chain := self._stages.hidden_loss():
            maker, lossy, encoder = (each.name for each in chain)
            return (
                f"{lossy} could spoil bytes from {maker} that are not UTF-8, and {encoder} would "
                "hide it: run them as separate commands"
            )
        return ""

    def damage(self, data: bytes, name: str = "") -> str:
        """Why `data` cannot be what bash would have made, or an empty string."""
        if len(data) == _OUTPUT_CAP and not self._read_full_size:
            return "the light shell cut it short at 10 MiB"
        if self._runs_patch and name in self._crlf_files and b"\r\n" not in data:
            return "the light shell's patch would change every CRLF to LF"
        if self._drops_nul and data and b"\0" not in data and b"\\x0" not in data:
            return _DROPS_NUL
        if data.isascii():
            return ""
        new_marks = _marked_lines(data) - self._marked_lines
        if new_marks and (self._binary_source or not self._has_replacement):
            source = f" of {self._binary_source}" if self._binary_source else ""
            return f"the light shell's text commands would spoil bytes{source} that are not UTF-8"
        if is_utf_8(data) and any(each in data for each in self._byte_escapes - self._latin_1):
            return "the light shell would make two bytes of an escaped one: use printf for it"
        return ""

    def _note_script(self, script: bytes) -> None:
        for hexadecimal, octal in _HIGH_ESCAPE.findall(script):
            byte = int(hexadecimal, 16) if hexadecimal else int(octal, 8)
            self._byte_escapes.add(chr(byte).encode())
        self._has_replacement |= bool(_NAMES_REPLACEMENT.search(script))
        self._runs_patch |= bool(_PATCH.search(script))


def _marked_lines(data: bytes) -> set[bytes]:
    """Lines of text that hold U+FFFD. Binary data has those three bytes only by chance."""
    if _REPLACEMENT not in data:
        return set()
    return {line for line in data.split(b"\n") if _REPLACEMENT in line and is_utf_8(line)}
