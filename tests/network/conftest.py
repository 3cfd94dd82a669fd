import contextlib
import ipaddress
import os
import socket
from types import SimpleNamespace

import pytest
from cryptography import x509

from computer_host import Workspace
from computer_host._network import upstream
from computer_host._network.authority import Authority
from computer_host._network.trust import as_pem
from computer_host.backends import SandboxBackend
from computer_host.lowlevel import web
from tests import internals

from .sites import Site, serving

LOOPBACK = ["127.0.0.1/32"]
ADDRESSES = ("192.0.2.7", "2001:db8::7")  # These too lead to loopback.
HOSTS = (
    "api.test",
    "other.test",
    "plain.test",
    "a.wild.test",
    "localhost",
    "127.0.0.1",
    *ADDRESSES,
)


@pytest.fixture
def sites(tmp_path, monkeypatch):
    """Three servers of one folder. The host trusts their authority, and knows only their names."""
    (folder := tmp_path / "www").mkdir()
    (folder / "hello").write_text("hello\n")
    authority = Authority("the sites' authority")
    (tmp_path / "authority.pem").write_bytes(as_pem([authority.certificate]))
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    web._tls.cache_clear()  # noqa: SLF001
    looked_up = []

    async def resolve(host, port):
        looked_up.append(host)
        if host not in HOSTS:
            raise socket.gaierror("no such name")
        return [ipaddress.ip_address("127.0.0.1")]

    for module in upstream, web:
        monkeypatch.setattr(module, "resolve", resolve)
    with contextlib.ExitStack() as stack:

        def site(name, scheme):
            context = authority.context_for(name) if scheme == "https" else None
            server = stack.enter_context(serving(Site, context, directory=folder))
            host = f"{name}:{server.server_port}"
            url = f"{scheme}://{host}"
            return SimpleNamespace(host=host, port=server.server_port, url=url, seen=server.seen)

        yield SimpleNamespace(
            folder=folder,
            authority=authority,
            authority_name=x509.load_der_x509_certificate(
                authority.certificate
            ).issuer.rfc4514_string(),
            looked_up=looked_up,
            api=site("api.test", "https"),
            other=site("other.test", "https"),
            plain=site("plain.test", "http"),
        )
    web._tls.cache_clear()  # noqa: SLF001


@pytest.fixture
async def sandbox(tmp_path):
    """Opens a workspace whose sandbox has the given options."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options):
            backend = SandboxBackend(**{"private_networks": LOOPBACK} | options)
            internals.in_process(backend)  # Only this process knows the sites' names.
            return await stack.enter_async_context(
                Workspace(tmp_path / "ws.db", backends=[backend])
            )

        yield start
