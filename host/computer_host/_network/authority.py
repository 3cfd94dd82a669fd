"""The certificate authorities that commands trust: the host's own, and one that is ours."""

import datetime
import functools
import ipaddress
import os
import secrets
import ssl
import tempfile

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_BUNDLES = (
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("PIP_CERT", "GIT_SSL_CAINFO"),
)
_LIFETIME = datetime.timedelta(days=90)
_CLOCK_SKEW = datetime.timedelta(days=1)
_PEM = serialization.Encoding.PEM


def host_trust() -> ssl.SSLContext:
    """What the host's own programs would accept from a server."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    for path in filter(os.path.isfile, (os.environ.get(name, "") for name in _BUNDLES)):
        context.load_verify_locations(path)
    return context


class Authority:
    """Its key is only ever in this process's memory, and so it ends with its sandbox."""

    def __init__(self, trust: ssl.SSLContext) -> None:
        self.context_for = functools.lru_cache(256)(self._context_for)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"computerd sandbox {secrets.token_hex(4)}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        own = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), usage)
        theirs = map(ssl.DER_cert_to_PEM_cert, trust.get_ca_certs(binary_form=True))
        self.bundle = own + "".join(theirs).encode()

    def _context_for(self, host: str) -> ssl.SSLContext:
        """To serve as this host."""
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        leaf = self._sign(_name(host[:64]), key, x509.SubjectAlternativeName([name]), purpose)
        # ssl loads a key only from a file, so it is written encrypted, and for a moment.
        password = secrets.token_hex(32).encode()
        sealing = serialization.BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(leaf + key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, sealing))
            context.load_cert_chain(file.name, password=password)
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *critical: x509.ExtensionType
    ) -> bytes:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            public,
            x509.random_serial_number(),
            now - _CLOCK_SKEW,
            now + _LIFETIME,
        )
        for extension in critical:
            builder = builder.add_extension(extension, critical=True)
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
