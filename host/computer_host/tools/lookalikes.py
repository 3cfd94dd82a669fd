"""Text that looks the same and is not, which a model cannot tell apart or type.

A Mac puts U+202F before the AM in a screenshot's name, and may save an accented letter as a letter
and an accent (NFD). A model that has seen such a name types a plain space and one character (NFC).
"""

import os
import re
from unicodedata import normalize

_LOOKALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u2032",
    '"': "\u201c\u201d\u201e\u201f\u2033",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
    " ": "\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
}
FOLD = {ord(fancy): plain for plain, fancies in _LOOKALIKES.items() for fancy in fancies}

# What each pattern is cut into: the parts that mean something in it, and then plain text.
_GLOB_PARTS = r"\\.|\[[!^]?\]?[^\]/]*\]|(?P<text>\w+|.)"
_REGEX_PARTS = r"\\[NpP]\{.*?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P?[<=]\w+[>)]|(?P<text>\X)"
_MOST_WORDS = 8  # Each doubles the number of patterns that a glob stands for.


def plain(text: str) -> str:
    return normalize("NFC", text).translate(FOLD)


def may_have_twin(name: str) -> bool:
    return not name.isascii() or any(each in name for each in _LOOKALIKES)


def exactly(path: str) -> str:
    """With each byte that is not plain ASCII as \\xNN, which the tools and bash's $'' accept."""
    return re.sub(rb"[^ -~]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(path)).decode()


def loose_glob(pattern: str) -> str:
    """A glob that also matches the names which look like those that this one matches."""
    import regex

    parts, words = [], 0
    for part in regex.finditer(_GLOB_PARTS, pattern, regex.S):
        text, kind = part[0], part["text"] and plain(part[0])
        if kind in _LOOKALIKES:
            text = f"[{kind}{_LOOKALIKES[kind]}]"
        elif kind == "[":  # It has no end, and would find one in a class that we add.
            text = r"\["
        elif kind and len(forms := _forms(text)) > 1 and (words := words + 1) <= _MOST_WORDS:
            text = f"{{{','.join(forms)}}}"
        parts.append(text)
    return "".join(parts)


def loose_regex(pattern: str, *, literal: bool) -> str:
    """A regular expression that matches an accented letter whichever way it was saved."""
    import regex

    def either(part: "regex.Match[str]") -> str:
        forms = _forms(part[0]) if part["text"] and part[0][0].isalpha() else []
        return f"(?:{'|'.join(forms)})" if len(forms) > 1 else part[0]

    pattern = regex.escape(pattern) if literal else pattern
    return pattern if pattern.isascii() else regex.sub(_REGEX_PARTS, either, pattern)


def _forms(text: str) -> list[str]:
    return list(dict.fromkeys([text, normalize("NFC", text), normalize("NFD", text)]))
