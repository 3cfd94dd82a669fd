"""Whatever a client sends, the proxy answers or hangs up, and keeps a secret to its host."""

import asyncio
import socket
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from computer_host._network import upstream
from computer_host._network.policy import Policy
from computer_host._network.proxy import Proxy
from computer_host._network.substitution import Substitution
from computer_host.backends import Secret

from .sites import TOKEN

WORDS = [
    *(b"GET ", b"CONNECT ", b"HEAD ", b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", b"\r\n", b"\r\n\r\n"),
    *(b"http://", b"https://", b"ok.test", b"api.test", b"no.test", b":443", b":80", b":99999"),
    *(b"[::1]", b"[", b"@", b"/", b"#", b"?", b"%", b".", b"\\", b"xn--", b"\xff", b"\0", b"*"),
    *(b"Host: a\r\n", b"Proxy-Authorization: Basic ", b"Transfer-Encoding: chunked\r\n"),
    *(b"Content-Length: 3\r\n", b"Expect: 100-continue\r\n", b"=", b"/w==", b"a" * 70),
]
noise = st.lists(st.sampled_from(WORDS) | st.binary(max_size=3), max_size=7).map(b"".join)
requests = st.tuples(
    st.sampled_from(
        [b"GET http://", b"GET ", b"CONNECT ", b"CONNECT api.test:443", b"PUT http://ok.test"]
    ),
    noise,
    st.just(b" HTTP/1.1\r\nHost: a\r\n"),
    st.just(b"") | noise.map(lambda value: b"Proxy-Authorization: Basic %s\r\n" % value) | noise,
    st.just(b"\r\n"),
    noise,
)


class Client:
    def __init__(self, pieces):
        self.pieces, self.got = [each for each in pieces if each], b""

    async def read(self):
        return self.pieces.pop(0) if self.pieces else b""

    async def write(self, data):
        self.got += data

    async def finish(self):
        pass


@pytest.fixture(scope="module")
def serve():
    proxy = Proxy(Policy(["ok.test"], {"TOKEN": Secret(TOKEN, hosts=["api.test"])}))
    looked_up = []

    async def resolve(host, port):  # Nothing resolves, so nothing is ever connected to.
        looked_up.append((host, port))
        raise socket.gaierror

    async def record(command, request):
        assert request.host.isascii() and request.host.isprintable() and len(request.host) < 255

    def serve(pieces):
        recorder = SimpleNamespace(record=record)
        asyncio.run(asyncio.wait_for(proxy.serve(client := Client(pieces), recorder), 10))
        assert all(
            host in ("ok.test", "api.test") and port in (80, 443) for host, port in looked_up
        )
        return client

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(upstream, "resolve", resolve)
        patch.setattr(upstream, "_hosts_proxy", lambda url: None)
        yield serve


@settings(max_examples=1500, deadline=None, database=None)
@given(requests | st.lists(noise))
def test_any_bytes(serve, pieces):
    got = serve(pieces).got
    assert not got or got.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5")), got


def test_an_endless_head_is_cut_off(serve):
    client = serve([b"GET http://ok.test/ HTTP/1.1\r\n", *[b"X: y\r\n" * 1000] * 100])
    assert client.got.startswith(b"HTTP/1.1 431") and len(client.pieces) > 80


@settings(max_examples=1000, deadline=None, database=None)
@given(
    st.lists(st.text("ab", min_size=2, max_size=5).map(str.encode), min_size=1, max_size=3),
    st.lists(st.text("abc", max_size=6).map(str.encode)),
)
def test_a_value_is_taken_out_however_the_body_is_split(values, pieces):
    swap = Substitution({b"<%d>" % number: each for number, each in enumerate(values)})
    passed = b"".join(map(swap.conceal_part, pieces)) + swap.conceal_part(b"", last=True)
    assert passed == swap.conceal(b"".join(pieces))
    assert not any(each in passed for each in values)


def test_nothing_waits_that_cannot_be_a_value():
    assert Substitution({b"x": TOKEN.encode()}).conceal_part(b"data: 1\n\n") == b"data: 1\n\n"
