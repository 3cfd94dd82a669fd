"""Made-up addresses. A client that connects to one has told us the name that it looked up."""

import zlib
from collections.abc import Container
from ipaddress import IPv4Network

# Clients that guard against private addresses take these for public ones, yet no service is there.
_RANGE = IPv4Network("28.0.0.0/8")
_MOST = 65_536


class Names:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def address_of(self, name: str, taken: Container[str]) -> str:
        """It is the same in every sandbox, unless another name has it, or it is `taken`."""
        number = zlib.crc32(name.encode())
        while True:
            number = number % (_RANGE.num_addresses - 2) + 1
            address = str(_RANGE[number])
            if address not in taken and self._names.get(address, name) == name:
                break
        self._names[address] = self._names.pop(address, name)  # The least recent is first.
        if len(self._names) > _MOST:
            del self._names[next(iter(self._names))]
        return address

    def host_at(self, address: str, taken: Container[str]) -> str:
        return address if address in taken else self._names.get(address, address)
