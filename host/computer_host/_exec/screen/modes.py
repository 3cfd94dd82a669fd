"""What a program has switched on in its terminal, and how to switch that on or off in another."""

import re

ALTERNATE = (47, 1047, 1049)

_ORIGIN, _WRAP, _CURSOR, _SYNCHRONIZED = 6, 7, 25, 2026
_USUALLY_ON = (_WRAP, _CURSOR)
_MOUSE = (9, 1000, 1001, 1002, 1003)  # Each replaces the others.
# Cursor keys, reverse video, blinking, reverse wrap, keypad, side margins, focus, the mouse's
# encodings and wheel, bracketed paste, and news of the colour scheme and the size.
_OTHERS = (1, 5, 12, 45, 66, 69, 1004, 1005, 1006, 1007, 1015, 1016, 2004, 2031, 2048)
_KNOWN = {_ORIGIN, _SYNCHRONIZED, *_USUALLY_ON, *_MOUSE, *_OTHERS}
_DEEPEST_STACK, _LONGEST_SETTING = 16, 1024

# A setting's name -> the sequences that change it, and the one that puts it back.
_SETTINGS = {
    "keypad": (r"[=>]", "\x1b>"),
    "insert": (r"\[4[hl]", "\x1b[4l"),
    "newline": (r"\[20[hl]", "\x1b[20l"),
    "shape": (r"\[\d* q", "\x1b[0 q"),
    "other_keys": (r"\[>4(?:;\d*)?m", "\x1b[>4m"),
    "characters": (r"\(.", "\x1b(B"),
    "foreground": (r"\](?:10;[^?].*|110\D*)", "\x1b]110\x07"),
    "background": (r"\](?:11;[^?].*|111\D*)", "\x1b]111\x07"),
    "cursor": (r"\](?:12;[^?].*|112\D*)", "\x1b]112\x07"),
    "palette": (r"\]4;\d+;[^?].*", "\x1b]104\x07"),
    "progress": (r"\]9;4;.*", "\x1b]9;4;0\x07"),
    "title": (r"\][012];.*", ""),
}
_SETTING = re.compile("|".join(f"(?P<{name}>\x1b{each[0]})" for name, each in _SETTINGS.items()))
_SWITCH = re.compile(r"\x1b\[(?:\?([\d;]{1,200})([hl])|([<>=])(\d{0,9})(?:;(\d))?u)")
_CANDIDATE = re.compile(
    rb"\x1b(?:\[[?<>=]?[\d;]*+(?:[hlur]| q)|\[>[\d;]*m|[=>c]|\(.|\][^\x07\x1b\n]*+(?:\x07|\x1b\\))"
)


class Modes:
    def __init__(self) -> None:
        self.alternate = 0  # The mode by which it went to the alternate screen, if it is there.
        self._switched: dict[int, None] = {}
        self._settings: dict[str, str] = {}
        # The kitty keyboard protocol has a stack of flags for each screen.
        self._keyboards = [[0], [0]]
        self._has_margins = self._has_link = self._is_shifted = False

    @property
    def wraps(self) -> bool:
        return _WRAP not in self._switched

    @property
    def is_relative(self) -> bool:
        """Whether rows are counted from the top margin."""
        return _ORIGIN in self._switched

    @property
    def inserts(self) -> bool:
        return self._settings.get("insert") == "\x1b[4h"

    @property
    def draws_lines(self) -> bool:
        return self._settings.get("characters") == "\x1b(0"

    @property
    def has_title(self) -> bool:
        return "title" in self._settings

    def scan(self, output: bytes) -> None:
        """Note all that is in this, which must hold whole sequences."""
        for sequence in _CANDIDATE.findall(output):
            self.note(sequence.decode(errors="replace"))
        if (out := output.rfind(b"\x0e")) != (back := output.rfind(b"\x0f")):
            self._is_shifted = out > back

    def note(self, sequence: str) -> None:
        if found := _SWITCH.fullmatch(sequence):
            if found[1]:
                for number in filter(None, found[1].split(";")):
                    self._switch(int(number), found[2] == "h")
            else:
                self._set_keyboard(found[3], int(found[4] or 0), found[5])
        elif found := _SETTING.fullmatch(sequence[:_LONGEST_SETTING]):
            if found.lastgroup and len(sequence) <= _LONGEST_SETTING:
                self._settings[found.lastgroup] = sequence
        elif sequence.startswith("\x1b]8;"):
            self._has_link = not sequence.rstrip("\x07\x1b\\").endswith(";")
        elif sequence.endswith("r"):
            self._has_margins = sequence != "\x1b[r"
        elif sequence == "\x1bc":
            vars(self).update(vars(Modes()))

    def to_alternate(self) -> str:
        """What comes between the drawing of the main screen and that of the alternate one."""
        return _pushed(self._keyboards[0]) + f"\x1b[?{self.alternate}h"

    def set_up(self) -> str:
        """What comes after the drawing. It may move the cursor."""
        switches = [_switched(each, True) for each in self._switched if each != _SYNCHRONIZED]
        keyboard = _pushed(self._keyboards[bool(self.alternate)])
        return "".join([*switches, *self._settings.values(), keyboard])

    def undo(self) -> str:
        """Puts a terminal back as it was, and leaves its cursor after the main screen's output."""
        parts = [_switched(each, False) for each in self._switched]
        if self._has_margins:
            parts.append("\x1b7\x1b[r\x1b8" if self.alternate != 1049 else "\x1b[r")
        if self.alternate:
            parts += [_popped(self._keyboards[1]), f"\x1b[?{self.alternate}l"]
        parts.append(_popped(self._keyboards[0]))
        for name, sequence in self._settings.items():
            if sequence != (usual := _SETTINGS[name][1]):
                parts.append(usual)
        parts += ["\x1b]8;;\x07" * self._has_link, "\x0f" * self._is_shifted, "\x1b[m"]
        return "".join(parts)

    def _switch(self, number: int, is_on: bool) -> None:
        if number in ALTERNATE:
            self.alternate = (self.alternate or number) if is_on else 0
            if not is_on:
                self._keyboards[1] = [0]
        elif number in _KNOWN:
            for each in _MOUSE if number in _MOUSE else [number]:
                self._switched.pop(each, None)
            if is_on != (number in _USUALLY_ON):
                self._switched[number] = None

    def _set_keyboard(self, action: str, number: int, how: str | None) -> None:
        stack = self._keyboards[bool(self.alternate)]
        if action == ">":
            stack[_DEEPEST_STACK:] = []
            stack.append(number)
        elif action == "<":
            del stack[max(1, len(stack) - (number or 1)) :]
        else:
            stack[-1] = {"2": stack[-1] | number, "3": stack[-1] & ~number}.get(how or "", number)


def _switched(number: int, is_changed: bool) -> str:
    return f"\x1b[?{number}{'h' if is_changed != (number in _USUALLY_ON) else 'l'}"


def _pushed(stack: list[int]) -> str:
    return f"\x1b[={stack[0]}u" * bool(stack[0]) + "".join(f"\x1b[>{each}u" for each in stack[1:])


def _popped(stack: list[int]) -> str:
    return f"\x1b[<{len(stack) - 1}u" * (len(stack) > 1) + "\x1b[=0u" * bool(stack[0])
