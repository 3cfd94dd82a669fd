"""The certificate authorities that the host trusts, and the forms in which clients read them."""

import contextlib
import hashlib
import os
import re
import ssl
import struct
from base64 import b64decode
from collections.abc import Iterator, Sequence
from pathlib import Path

from computer_protocol.messages import Listen

_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "CARGO_HTTP_CAINFO"),
    "AWS_CA_BUNDLE",
)
_SYSTEM = ("/etc/ssl/certs", "/etc/pki/tls/certs")  # This Python's OpenSSL may look elsewhere.
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([\w+/=\s]+)-----END CERTIFICATE-----")


def host_trust() -> tuple[ssl.SSLContext, list[bytes]]:
    """What the host's own programs would accept from a server, and its certificates in DER."""
    import httpx

    context = httpx.create_ssl_context(trust_env=False)
    return context, _add_hosts_own(context)


def without_proxy() -> Listen | None:
    """For commands that share the host's network. It needs no extra."""
    trusted = _add_hosts_own(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    return Listen(as_pem(trusted), as_keystore(trusted), b"", [], proxy=False) if trusted else None


def _add_hosts_own(context: ssl.SSLContext) -> list[bytes]:
    context.load_default_certs()
    found = dict.fromkeys(context.get_ca_certs(binary_form=True))
    for text in _texts():
        for encoded in _CERTIFICATE.findall(text):
            with contextlib.suppress(ValueError, ssl.SSLError):  # A broken one spoils no other.
                if (certificate := b64decode(encoded)) not in found:
                    context.load_verify_locations(cadata=certificate)
                    found[certificate] = None
    return list(found)


def as_pem(certificates: Sequence[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()


def as_keystore(certificates: Sequence[bytes]) -> bytes:
    """In JKS, which every JVM reads, under the password that its own store has."""
    magic, version, trusted = 0xFEEDFEED, 2, 2
    store = struct.pack("!III", magic, version, len(certificates))
    for number, each in enumerate(certificates):
        alias = b"authority-%d" % number
        store += struct.pack("!IH", trusted, len(alias)) + alias
        store += struct.pack("!QH5sI", 0, 5, b"X.509", len(each)) + each
    key = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # The format's own salt.
    return store + hashlib.sha1(key + store, usedforsecurity=False).digest()


def _texts() -> Iterator[bytes]:
    usual = ssl.get_default_verify_paths()
    named = [path for name in _VARIABLES for path in os.environ.get(name, "").split(os.pathsep)]
    places = filter(None, [*named, usual.openssl_cafile, usual.openssl_capath, *_SYSTEM])
    for place in dict.fromkeys(Path(os.path.realpath(each)) for each in places):
        for path in sorted(place.glob("*")) if os.path.isdir(place) else [place]:
            with contextlib.suppress(OSError):
                if path.is_file():
                    yield path.read_bytes()
