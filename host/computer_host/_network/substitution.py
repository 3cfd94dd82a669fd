"""Puts secrets into a request's headers, and takes them out of the response."""

import base64
import binascii
import json
import re
from collections.abc import Mapping
from urllib.parse import quote

import httpx

from .._common.secret import Secret, placeholder
from .allowlist import Allowlist


class Secrets:
    def __init__(self, secrets: Mapping[str, Secret]) -> None:
        self._entries = [
            (Allowlist(each.hosts), placeholder(name).encode(), each.value.encode())
            for name, each in secrets.items()
        ]

    def for_url(self, url: httpx.URL) -> "Substitution | None":
        """None if no secret may go there."""
        values = {
            stand_in: value
            for hosts, stand_in, value in self._entries
            if (hosts.allows(url) if url.scheme == "https" else hosts.spells_out_scheme(url))
        }
        return Substitution(values) if values else None


class Substitution:
    """For one request and its response. `values` maps each placeholder to its value."""

    def __init__(self, values: Mapping[bytes, bytes]) -> None:
        self._values = values
        self._stand_ins = {
            spelling: harmless
            for stand_in, value in values.items()
            for spelling, harmless in zip(_spellings(value), _spellings(stand_in), strict=True)
        } | {value: stand_in for stand_in, value in values.items()}
        self._held = b""

    def reveal(self, header: bytes) -> bytes:
        scheme, _, token = header.partition(b" ")
        if scheme.lower() == b"basic":  # As git sends a password.
            try:
                credentials = base64.b64decode(token, validate=True)
            except binascii.Error:
                credentials = b""
            if (real := _replace(credentials, self._values)) != credentials:
                self._stand_ins[encoded := base64.b64encode(real)] = token
                return b"%s %s" % (scheme, encoded)
        return _replace(header, self._values)

    def conceal(self, data: bytes) -> bytes:
        return _replace(data, self._stand_ins)

    def conceal_part(self, data: bytes, *, last: bool = False) -> bytes:
        """For a body in pieces. An end that may be the start of a value waits for the next."""
        data = self._held + data
        unsure = [] if last else [at for each in self._stand_ins for at in _starts(data, each)]
        for match in _pattern(self._stand_ins).finditer(data) if unsure else ():
            unsure = [at for at in unsure if not match.start() < at < match.end()]
        cut = min(unsure, default=len(data))
        self._held = data[cut:]
        return self.conceal(data[:cut])


def _spellings(value: bytes) -> list[bytes]:
    """As servers commonly repeat it: in JSON, in a URL, and within base64 such as Basic's."""
    in_json = json.dumps(value.decode())[1:-1]
    found = [in_json, in_json.replace("/", "\\/"), quote(value), quote(value, safe="")]
    for before in range(3):  # Only the characters that depend on no byte around it.
        encoded = base64.b64encode(bytes(before) + value).decode()
        found.append(encoded[(0, 2, 3)[before] : (before + len(value)) * 4 // 3])
    return [each.encode() for each in found]


def _starts(data: bytes, value: bytes) -> list[int]:
    """Each offset from which all the rest of `data` is the beginning of `value`."""
    found, at = [], max(0, len(data) - len(value) + 1)
    while (at := data.find(value[:1], at)) >= 0:
        if value.startswith(data[at:]):
            found.append(at)
        at += 1
    return found


def _pattern(table: Mapping[bytes, bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, sorted(table, key=len, reverse=True))))


def _replace(data: bytes, table: Mapping[bytes, bytes]) -> bytes:
    if not any(each in data for each in table):  # As is usual, and far quicker to find out.
        return data
    return _pattern(table).sub(lambda match: table[match[0]], data)
