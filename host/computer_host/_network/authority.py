"""The certificate authority under which we play a secret's host."""

import datetime
import functools
import ipaddress
import secrets
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from computer_protocol.system import AUTHORITY_NAME

_LIFETIME = datetime.timedelta(days=90)
_CLOCK_SKEW = datetime.timedelta(days=1)
_PEM = serialization.Encoding.PEM


class Authority:
    """Its key is only ever in this process's memory, and so it ends with its sandbox."""

    def __init__(self, name: str = AUTHORITY_NAME) -> None:
        self.context_for = functools.lru_cache(256)(self._context_for)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(name)
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        own = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), usage)
        self.certificate = ssl.PEM_cert_to_DER_cert(own.decode())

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
        # Tickets follow the handshake, and race with a client that reads and writes on two threads.
        context.num_tickets = 0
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
