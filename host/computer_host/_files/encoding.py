"""Works out how a text file was saved, so that it can be shown, and saved again the same way."""

import codecs
import re
from dataclasses import dataclass

SAMPLE = 1 << 20

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_CONTROLS = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_STRAY = re.compile("[\udc80-\udcff]")
_NOT_ASCII = re.compile("[^\x00-\x7f]")
_HIGH_RUN = re.compile(rb"[\x80-\xff]{3}|(?:[\x80-\x9f][\x40-\x7e\x80-\xff]){2}")


class EncodingError(ValueError):
    pass


@dataclass(frozen=True)
class Encoding:
    """`guessed` says that the bytes do not prove it, and `doubtful` that they speak against it."""

    codec: str
    bom: bytes = b""
    guessed: bool = False
    doubtful: bool = False

    @property
    def _errors(self) -> str:
        # Either way, what cannot be decoded is encoded back to the same bytes.
        wide = self.codec.startswith(("utf-16", "utf-32"))
        return "surrogatepass" if wide else "surrogateescape"

    def decoder(self) -> codecs.IncrementalDecoder:
        """For showing the bytes that follow the BOM."""
        errors = "replace" if self._errors == "surrogatepass" else self._errors
        return codecs.getincrementaldecoder(self.codec)(errors)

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
                "its encoding, such as cp1251, shift_jis or gbk.]"
            )
        return "" if self.codec == "utf-8" else f"[The file's encoding is {self.codec}.]"


def detect(data: bytes, named: str | None = None) -> Encoding | None:
    """The encoding of a file that starts with `data`, or None if it is not text."""
    sample = data[:SAMPLE]
    for bom, codec in _BOMS.items():
        if sample.startswith(bom):
            return _if_text(sample, Encoding(codec, bom))
    if named:
        return _if_text(sample, Encoding(_codec(named)))
    if b"\0" in sample and (wide := _unmarked_utf16(sample)):
        return wide
    text = Encoding("utf-8").decoder().decode(sample, final=len(sample) < SAMPLE)
    if _is_binary(text):
        return None
    stray = len(_STRAY.findall(text))
    if not stray or len(_NOT_ASCII.findall(text)) >= 2 * stray:
        return Encoding("utf-8")
    # Western text has accents here and there. Other scripts have runs of such bytes.
    return Encoding("cp1252", guessed=True, doubtful=bool(_HIGH_RUN.search(sample)))


def uses_lone_cr(text: str) -> bool:
    """Whether lines end as on a classic Mac. Otherwise a lone CR is part of its line."""
    return "\r" in text and "\n" not in text


def _if_text(sample: bytes, encoding: Encoding) -> Encoding | None:
    return None if _is_binary(encoding.decoder().decode(sample[len(encoding.bom) :])) else encoding


def _is_binary(text: str) -> bool:
    start = text[:8192]
    controls = len(_CONTROLS.findall(start))
    if "\0" in start:  # A log or an export may have the odd one.
        return controls + len(_STRAY.findall(start)) > len(start) // 50
    return controls > 4 + len(start) // 16


def _unmarked_utf16(sample: bytes) -> Encoding | None:
    even, odd = sample[0:8192:2].count(0), sample[1:8192:2].count(0)
    codec = "utf-16-le" if odd > even else "utf-16-be"
    text = sample[:8192].decode(codec, "replace")
    mostly_latin = max(even, odd) * 2 > len(text) and min(even, odd) * 8 < len(text)
    if len(sample) % 2 == 0 and len(text) > 1 and mostly_latin and not _CONTROLS.search(text):
        return Encoding(codec)
    return None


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
