"""Whether a file is text and how it was saved, so that it can be shown, and saved the same way.

Tools, searches, diffs, merges and the console all ask here. The order is a BOM, the encoding that
the caller names, UTF-8, and then Windows-1252.
"""

import codecs
import re
from dataclasses import dataclass

SAMPLE = 1 << 20

_START = 8192  # What decides whether a file is binary.
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f\udc80-\udcff]")


class EncodingError(ValueError):
    pass


@dataclass(frozen=True)
class Encoding:
    """`guessed` says that the bytes do not prove it."""

    codec: str
    bom: bytes = b""
    guessed: bool = False

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def _errors(self) -> str:
        # Either way, what cannot be decoded is encoded back to the same bytes.
        return "surrogatepass" if self.is_wide else "surrogateescape"

    def decoder(self) -> codecs.IncrementalDecoder:
        """For showing the bytes that follow the BOM."""
        return codecs.getincrementaldecoder(self.codec)("replace" if self.is_wide else self._errors)

    def text(self, data: bytes) -> str:
        """A whole file, for showing."""
        return self.decoder().decode(data[len(self.bom) :], final=True)

    def decode(self, data: bytes) -> str:
        """The text of a whole file, provided that `encode` would give the same bytes back."""
        try:
            text = data[len(self.bom) :].decode(self.codec, self._errors)
            if self.encode(text) == data:
                return text
        except (UnicodeError, EncodingError):
            pass
        raise EncodingError(f"The file is not valid {self.codec}, so saving it would damage it.")

    def encode(self, text: str) -> bytes:
        try:
            return self.bom + text.encode(self.codec, self._errors)
        except UnicodeEncodeError as error:
            raise EncodingError(
                f"The file's encoding, {self.codec}, cannot hold {text[error.start]!r}. "
                "Use another character, or convert the file to UTF-8 first."
            ) from None

    @property
    def note(self) -> str:
        if self.guessed:
            return (
                f"[The file is not UTF-8. It is shown as {self.codec}; if that looks wrong, pass "
                "its encoding, such as utf-8, cp1251, shift_jis or gbk.]"
            )
        return "" if self.codec == "utf-8" else f"[The file's encoding is {self.codec}.]"


def detect(data: bytes, named: str | None = None) -> Encoding | None:
    """The encoding of a file that starts with `data`, or None if it is not text."""
    from bs4 import UnicodeDammit  # Late, as it is slow to import.

    sample = data[:SAMPLE]
    if len(sample) >= _START:  # It may have been cut from a longer file, in mid-character.
        sample = sample[: codecs.utf_8_decode(sample, "ignore", False)[1]]
    # Latin-1 stands for Windows-1252. Python refuses five bytes of that, and the library would then
    # ask whichever statistical guesser is installed. The spaces are because it wants four bytes.
    found = UnicodeDammit(sample + b"    ", user_encodings=["utf-8", "latin-1"])
    if marked := found.detector.sniffed_encoding:
        encoding = Encoding(_codec(marked), "\ufeff".encode(marked))
    elif named:
        encoding = Encoding(_codec(named))
    elif found.original_encoding == "utf-8":
        encoding = Encoding("utf-8")
    else:
        encoding = Encoding("cp1252", guessed=True)
    return None if _is_binary(data[:_START], encoding) else encoding


def uses_lone_cr(text: str) -> bool:
    """Whether lines end as on a classic Mac. Otherwise a lone CR is part of its line."""
    return "\r" in text and "\n" not in text


def _is_binary(start: bytes, encoding: Encoding) -> bool:
    """A NUL makes a file binary, as in git, unless it is a log or an export with the odd one."""
    text = (Encoding("utf-8") if encoding.guessed else encoding).text(start)
    return "\0" in text and len(_NOT_TEXT.findall(text)) > len(text) // 50


def _codec(name: str) -> str:
    try:
        "a".encode(name)  # Unlike a lookup, this refuses codecs that are not for text.
    except (LookupError, ValueError):
        raise EncodingError(
            f"{name!r} is not an encoding. Try utf-8, cp1252 or shift_jis."
        ) from None
    codec = codecs.lookup(name).name
    # These three would add a BOM that the file does not have.
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(codec, codec)
