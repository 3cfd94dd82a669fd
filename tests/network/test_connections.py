"""Connections end as their two ends meant them to, and none holds another up."""

import asyncio
import contextlib
import inspect
import ipaddress
import itertools
import json
import socket
import struct
import threading

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.asyncio.server import serve

from computer_host._network import upstream
from computer_host._network.names import Names
from computer_host.backends import Secret
from computer_protocol import limits
from computerd.exec.network import dns
from tests.support import eventually, run

from .sites import TOKEN, Script, serving
from .test_secrets import CURL, STAND_IN


def rest(connection):
    got = b""
    try:
        while data := connection.recv(65536):
            got += data
    except ConnectionResetError:
        got += b" reset"
    return got


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def head(connection):
    got = b""
    while not got.endswith(b"\r\n\r\n") and (data := connection.recv(1)):
        got += data
    return got


# `connect()` takes the road that the first argument names, to the port in the second.
PRELUDE = (
    "".join(map(inspect.getsource, (rest, reset, head)))
    + """
import os, socket, struct, sys, urllib.parse
proxy = "127.0.0.1", urllib.parse.urlsplit(os.environ["http_proxy"]).port
def connect():
    if sys.argv[1] == "direct":
        return socket.create_connection(("api.test", int(sys.argv[2])))
    tunnel = socket.create_connection(proxy)
    tunnel.sendall(f"CONNECT api.test:{sys.argv[2]} HTTP/1.0\\r\\n\\r\\n".encode())
    head(tunnel)
    return tunnel
"""
)
ENDINGS = """
with connect() as it:
    it.sendall(b"1 question"); it.shutdown(socket.SHUT_WR); print(rest(it).decode())
with connect() as it:
    it.sendall(b"2"); print(rest(it).decode()); it.sendall(b"afterwards")
with connect() as it:
    it.sendall(b"3"); print(rest(it).decode())
with connect() as it:
    it.sendall(b"4"); it.recv(1); it.sendall(b"part")
    reset(it)
"""
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture
def scripted(sandbox, sites):
    """Gives a workspace that may reach a server which runs `play`, and that server's port."""
    with contextlib.ExitStack() as stack:

        async def start(play):
            port = stack.enter_context(serving(Script, play=play)).server_port
            return await sandbox(network=[f"api.test:{port}", sites.plain.host]), str(port)

        yield start


async def test_half_closes_and_resets_pass_both_ways_on_both_roads(scripted):
    heard = []

    def play(connection):
        match connection.recv(1):
            case b"1":
                connection.sendall(b"answer to" + rest(connection))
            case b"2":
                connection.sendall(b"all")
                connection.shutdown(socket.SHUT_WR)
                heard.append(rest(connection))
            case b"3":
                connection.sendall(b"part")
                reset(connection)
            case b"4":
                connection.sendall(b".")
                heard.append(rest(connection))

    ws, port = await scripted(play)
    for road in "direct", "proxy":
        printed = await run(ws, ["python", "-c", PRELUDE + ENDINGS, road, port], timeout=60)
        assert printed.splitlines() == ["answer to question", "all", "part reset"]
        await eventually(lambda: len(heard) == 2)
        assert sorted(heard) == [b"afterwards", b"part reset"]
        heard.clear()


async def test_they_pass_through_a_forwarded_port_too(ws):
    script = """import socket
server = socket.create_server(("127.0.0.1", 8000)); print(flush=True)
for _ in range(2):
    connection = server.accept()[0]
    connection.sendall(b"all"); connection.shutdown(socket.SHUT_WR)
    try: print(connection.makefile().read(), flush=True)
    except ConnectionResetError: print("reset")"""
    server = await ws.spawn(["python", "-c", script])
    await anext(server.events())

    def visit(port, ending):
        with socket.create_connection(("127.0.0.1", port), 30) as connection:
            assert rest(connection) == b"all"
            ending(connection)

    async with ws.forward(8000) as forward, asyncio.timeout(60):
        for ending in lambda it: it.sendall(b"afterwards"), reset:
            await asyncio.to_thread(visit, forward.port, ending)
        assert (await server.wait()).stdout.split() == ["afterwards", "reset"]


async def test_idle_tunnels_and_dead_uploads_make_way(scripted, sites):
    over = threading.Event()
    ws, port = await scripted(lambda connection: over.wait(60))
    script = f"""{PRELUDE}
with connect() as upload:
    upload.settimeout(0.5)
    try: upload.sendall(bytes(64 << 20))
    except TimeoutError: pass
held = [connect() for _ in range(8)]
held += [socket.create_connection(proxy) for _ in range({limits.MAX_PROXY_CONNECTIONS})]
print(flush=True); input()"""
    holder = await ws.spawn(["python", "-c", script, "direct", port])
    await anext(holder.events())
    for road in "", "--noproxy '*'":
        assert await run(ws, f"curl -fsS -m 20 {road} {sites.plain.url}/hello") == "hello\n"
    over.set()


async def test_a_connection_that_the_server_has_closed_is_replaced(scripted):
    turns, heads = itertools.count(), []

    def play(connection):
        turn = next(turns)
        heads.append(head(connection))
        connection.sendall(OK)
        if turn == 0:  # Some say so first.
            connection.sendall(b"HTTP/1.1 408 Timeout\r\n\r\n")
        head(connection)  # The rest close just as the next request comes.

    ws, port = await scripted(play)
    assert await run(ws, f"curl -fsS 'http://api.test:{port}/[1-3]'") == "ok" * 3
    assert [each.split()[1] for each in heads] == [b"/1", b"/2", b"/3"]


async def test_interim_answers_trailers_and_hop_headers(scripted):
    heads = []

    def play(connection):
        heads.append(head(connection))
        if b"/large" in heads[-1]:
            return connection.sendall(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n")
        if b"/cut" in heads[-1]:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nup to the close")
            return reset(connection)
        return connection.sendall(
            b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nConnection: X-Hop\r\n"
            b"X-Hop: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Sum: 7\r\n\r\n"
        )

    ws, port = await scripted(play)
    url = f"http://api.test:{port}"
    printed = await run(ws, f"curl -sS -D- -H 'Connection: X-Own' -H 'X-Own: 1' {url}")
    assert [each in printed for each in ("Link: </a>", "X-Sum: 7", "X-Hop")] == [True, True, False]
    assert b"X-Own" not in heads[0] and b"Via: 1.1 " in heads[0]
    upload = f"head -c 9M /dev/zero | curl -s --data-binary @- {url}/large"
    assert await run(ws, upload + " -w '%{http_code} %{size_upload}'") == "413 0"
    assert await run(ws, upload + " -w '%{http_code}' -H Expect:") == "413"
    assert (await ws.exec(f"curl -s -0 {url}/cut")).exit_code == 56
    options = f"curl -s -X OPTIONS -w '%{{http_code}}' {url} -o /dev/null -H Max-Forwards:"
    assert await run(ws, f"{options}0; {options}3") == "405200"
    assert b"Max-Forwards: 2\r\n" in heads[-1]
    assert "403" in await run(ws, "curl -sI http://other.test")


async def test_an_address_that_does_not_answer_is_overtaken(sandbox, sites, monkeypatch):
    async def resolve(host, port):
        return [ipaddress.ip_address(each) for each in (*dead, "127.0.0.1")]

    dead = [f"127.0.0.{number}" for number in range(2, 8)]
    monkeypatch.setattr(upstream, "resolve", resolve)
    with contextlib.ExitStack() as stack:
        for place in ((each, sites.plain.port) for each in dead):  # A full queue drops the next.
            stack.enter_context(socket.create_server(place, backlog=0))
            stack.enter_context(socket.create_connection(place))
        ws = await sandbox(network=[sites.plain.host], private_networks=["127.0.0.0/8"])
        assert await run(ws, f"curl -fsS -m 15 {sites.plain.url}/hello") == "hello\n"


async def test_a_websocket_has_the_secret_in_its_handshake_and_gives_none_back(sandbox, sites):
    async def echo(connection):
        given = connection.request.headers["Authorization"]
        await connection.send([await connection.recv(), given[:5], given[5:]])
        await connection.send("." * ((1 << 20) - 5) + given + "." * (1 << 20))
        await connection.close(1000, given)
        heard.append(given)

    script = """import asyncio, json, os, sys, websockets.asyncio.client as w
options = {"proxy": json.loads(sys.argv[2]), "max_size": None}
headers = {"Authorization": os.environ["TOKEN"]}
async def main():
    async with w.connect(sys.argv[1], additional_headers=headers, **options) as it:
        await it.send("hello ")
        print(json.dumps([*[each.strip(".") async for each in it], it.close_reason]))
asyncio.run(main())"""
    heard = []
    async with serve(echo, "127.0.0.1", 0, ssl=sites.authority.context_for("api.test")) as server:
        host = f"api.test:{server.sockets[0].getsockname()[1]}"
        ws = await sandbox(secrets={"TOKEN": Secret(TOKEN, hosts=[host])})
        for proxy in "true", "null":
            printed = await run(ws, ["python", "-c", script, f"wss://{host}", proxy], timeout=60)
            assert json.loads(printed) == [f"hello {STAND_IN}", STAND_IN, STAND_IN]
    assert heard == [TOKEN] * 2


async def test_a_secret_follows_the_address_and_no_name_that_the_client_gives(sandbox, sites):
    secrets = {"TOKEN": Secret(TOKEN, hosts=[sites.api.host])}
    ws = await sandbox(network=[sites.other.host], secrets=secrets)
    for said, real in (sites.api, sites.other), (sites.other, sites.api):
        await run(ws, f"{CURL} -k --noproxy '*' --connect-to ::{real.host} {said.url}/echo")
    assert [each["Authorization"] for each in sites.other.seen] == [f"Bearer {STAND_IN}"]
    assert [(each["Host"], each["Authorization"]) for each in sites.api.seen] == [
        (sites.api.host, f"Bearer {TOKEN}")
    ]


def test_a_made_up_address_is_no_other_names_and_no_allowed_one():
    usual = Names().address_of("plumless", ())
    assert (names := Names()).address_of("plumless", ()) == usual
    assert names.host_at(names.address_of("buckeroo", ()), ()) == "buckeroo"  # The same CRC.
    assert (names.host_at(usual, ()), names.host_at(usual, [usual])) == ("plumless", usual)
    assert names.address_of("plumless", [usual]) != usual


@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from([b"\1a", b"\0", b"\0\1", b"\xc0\x0c"]) | st.binary(max_size=4)))
def test_the_name_server_answers_any_bytes(pieces):
    async def resolve(*arguments):
        return "192.0.2.7"

    query = b"id\1\0\0\1" + bytes(6) + b"".join(pieces)
    answer = trio.run(dns.answer, query, resolve, "udp", 1)
    assert answer.startswith(b"id\x85") and len(answer) <= len(query) + 16
