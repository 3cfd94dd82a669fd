"""The bearer secret, which the dialling side presents, and the choice of version."""

import hmac
from collections.abc import Iterable

from .errors import ProtocolError

VERSIONS = (3,)
MISMATCH = "protocol version mismatch"
REBUILD = "rebuild the image with `computer image BASE`, so that both sides are of one release"


def authorization(secret: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {secret}"}


def is_authorized(headers: Iterable[str], secret: str) -> bool:
    """Whether a request's Authorization headers are exactly one, with this secret."""
    presented = "\n".join(headers).encode(errors="replace")
    return hmac.compare_digest(presented, authorization(secret)["Authorization"].encode())


def check_secret(secret: str) -> None:
    if not secret or not all("!" <= character <= "~" for character in secret):
        raise ValueError("a secret must be printable ASCII with no spaces, and not empty")


def choose_version(offered: Iterable[int]) -> int:
    theirs = sorted(offered)
    if common := set(theirs).intersection(VERSIONS):
        return max(common)
    raise ProtocolError(
        f"{MISMATCH}: the peer speaks {theirs} and this side {list(VERSIONS)}; {REBUILD}"
    )
