"""Decoding, comparing and searching text by the rules that `ws.fs.grep` and `ws.patch` follow."""

from .._common.hunks import CONTEXT_LINES, hunk_rows
from .._common.line_diff import Hunk, hunks
from .._files.encoding import SAMPLE, Encoding, EncodingError, detect, uses_lone_cr
from .._files.grep import Search

__all__ = [
    "CONTEXT_LINES",
    "SAMPLE",
    "Encoding",
    "EncodingError",
    "Hunk",
    "Search",
    "detect",
    "hunk_rows",
    "hunks",
    "uses_lone_cr",
]
