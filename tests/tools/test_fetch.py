"""Every request goes to a loopback server that the test started. Names resolve in a table."""

import gzip
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest

from computer_host.lowlevel import web
from computer_host.tools import FetchPolicy, create_tools
from tests.tools.calls import ok, picture, refused

LOOPBACK = ["127.0.0.1/32"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"no such page"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [body] if isinstance(body, bytes) else body():
            self.wfile.write(piece)

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.requests = {"/": (200, {}, b"home")}, []
        self.port = self.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        """Clients hang up early here, on purpose."""

    def redirect(self, path, location):
        self.pages[path] = (302, {"Location": location, "Set-Cookie": "a=b"}, b"")


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def lookups(monkeypatch):
    """Makes every name resolve to 127.0.0.1, and lists those that were asked for."""
    asked = []

    async def resolve(host, port):
        asked.append(host)
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(web, "resolve", resolve)
    return asked


@pytest.fixture
def fetcher(files):
    return lambda *allow, **policy: create_tools(files, fetch=FetchPolicy(allow, **policy))


async def test_only_listed_urls_are_requested(files, site):
    site.pages["/open/a"] = (200, {"Content-Type": "text/plain"}, b"hello")
    tools = create_tools(files, fetch=[f"{site.url}/open/"])
    text = await ok(tools, "fetch_url", url=f"{site.url}/open/a")
    assert text == f"HTTP 200 OK: {site.url}/open/a (text/plain)\n\nhello"
    assert f"are: {site.url}/open/" in await refused(tools, "fetch_url", url=f"{site.url}/open/../")
    assert "404" in await refused(tools, "fetch_url", url=f"{site.url}/open/b")
    assert [path for path, _ in site.requests] == ["/open/a", "/open/b"]


async def test_a_wildcard_does_not_reach_a_private_address(fetcher, site):
    tools = fetcher(f"*:{site.port}")
    for host in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"):
        assert "private" in await refused(tools, "fetch_url", url=f"http://{host}:{site.port}/")
    assert site.requests == []


async def test_a_listed_name_with_a_private_address(fetcher, site, lookups):
    url = f"http://site.test:{site.port}/"
    assert "private" in await refused(fetcher(url), "fetch_url", url=url)
    assert site.requests == []


async def test_it_connects_to_the_address_that_it_checked(fetcher, site, lookups, monkeypatch):
    url = f"http://site.test:{site.port}/"
    with Site() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert "home" in await ok(fetcher(url, private_networks=LOOPBACK), "fetch_url", url=url)
    assert (lookups, proxy.requests) == (["site.test"], [])
    assert site.requests[0][1]["Host"] == f"site.test:{site.port}"


async def test_a_certificate_is_checked_against_the_name(fetcher, lookups, tmp_path, monkeypatch):
    pem = tmp_path / "site.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site"
    names = ["-addext", "subjectAltName=DNS:site.test", "-keyout", pem, "-out", pem]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with Site(tls) as site:
        tools = fetcher(f"*:{site.port}", private_networks=LOOPBACK)
        url = f"https://site.test:{site.port}/"
        assert "CERTIFICATE" in await refused(tools, "fetch_url", url=url)
        monkeypatch.setattr(web, "_tls", lambda: ssl.create_default_context(cafile=pem))
        assert "home" in await ok(tools, "fetch_url", url=url)
        assert "mismatch" in await refused(tools, "fetch_url", url=url.replace("site", "other"))


async def test_redirects_are_off_by_default(fetcher, site):
    site.redirect("/old", "/")
    assert "redirects to /" in await refused(fetcher(site.url), "fetch_url", url=f"{site.url}/old")
    assert len(site.requests) == 1


async def test_each_hop_is_checked(fetcher, site):
    with Site() as other:
        site.redirect("/old", "/")
        site.redirect("/loop", "/loop")
        site.redirect("/away", other.url)
        site.redirect("/file", "file:///etc/hostname")
        tools = fetcher(site.url, redirects=2)
        assert (await ok(tools, "fetch_url", url=f"{site.url}/old")).endswith("home")
        assert "Cookie" not in site.requests[1][1]
        assert "limit is 2" in await refused(tools, "fetch_url", url=f"{site.url}/loop")
        assert "not allowed" in await refused(tools, "fetch_url", url=f"{site.url}/away")
        assert "not a whole http" in await refused(tools, "fetch_url", url=f"{site.url}/file")
        tools = fetcher(site.url, f"*:{other.port}", redirects=2)
        assert "private" in await refused(tools, "fetch_url", url=f"{site.url}/away")
    assert other.requests == []


async def test_size_and_time_are_capped(files, fetcher, site):
    release = threading.Event()
    site.pages["/endless"] = (200, {}, lambda: iter(lambda: b"x" * 4096, None))
    site.pages["/bomb"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * (20 << 20), 1))
    site.pages["/stalled"] = (200, {}, lambda: [b"x" * release.wait(60)])
    tools = fetcher(site.url, max_bytes=1000)
    for url in (f"{site.url}/endless", f"{site.url}/bomb"):
        text = await ok(tools, "fetch_url", url=url)
        assert "limit of 1,000 bytes" in text and text.endswith("\n" + "x" * 1000)
        assert "Nothing was saved" in await refused(tools, "fetch_url", url=url, save_to="f")
    assert await files.fs.listdir() == []
    tools = fetcher(site.url, timeout=0.2)
    assert "timed out" in await refused(tools, "fetch_url", url=f"{site.url}/stalled")
    release.set()


async def test_a_body_that_ends_early_is_an_error(fetcher, site):
    site.pages["/short"] = (200, {"Content-Length": "100"}, b"half")
    site.pages["/gzip"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"whole" * 99)[:-9])
    for path in ("/short", "/gzip"):
        await refused(fetcher(site.url), "fetch_url", url=site.url + path, save_to="f")


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({}, "привет".encode()),
        ({"Content-Type": "text/html; charset=koi8-r"}, "привет".encode("koi8-r")),
        ({"Content-Type": "text/html"}, '<meta charset="windows-1251">привет'.encode("cp1251")),
        ({"Content-Type": "text/html; charset=nonsense"}, "привет".encode()),
        ({"Content-Encoding": "gzip"}, gzip.compress("привет".encode("utf-16"), mtime=0)),
    ],
)
async def test_text_is_decoded(fetcher, site, headers, body):
    site.pages["/"] = (200, headers, body)
    assert (await ok(fetcher(site.url), "fetch_url", url=site.url)).endswith("привет")


async def test_a_long_page(fetcher, site):
    site.pages["/"] = (200, {}, b"a" * 90_000 + b"<script type=LD+JSON>")
    tools = fetcher(site.url)
    assert (await ok(tools, "fetch_url", url=site.url)).endswith("Continue with offset=40000.]")
    found = await ok(tools, "fetch_url", url=site.url, find="ld+json")
    assert "<script type=LD+JSON>" in found and len(found) < 500
    assert "does not occur" in await ok(tools, "fetch_url", url=site.url, find="b")


async def test_what_is_not_text(files, fetcher, site):
    site.pages["/a.png"] = (200, {}, image := picture())
    site.pages["/blob"] = (200, {"Content-Type": "image/png; charset=utf-8"}, bytes(range(256)))
    tools = fetcher(site.url)
    assert (await tools.execute("fetch_url", {"url": f"{site.url}/a.png"})).media[0].data == image
    assert "save_to" in await refused(tools, "fetch_url", url=f"{site.url}/blob")
    await ok(tools, "fetch_url", url=f"{site.url}/blob", save_to="in/blob")
    assert await files.fs.read_bytes("in/blob") == bytes(range(256))
    readonly = create_tools(files, readonly=True, fetch=[site.url])
    assert "Invalid arguments" in await refused(readonly, "fetch_url", url=site.url, save_to="x")


async def test_a_page_is_given_as_readable_text_on_request(files, site):
    page = b"<style>p {}</style><h1>Caf&eacute;</h1><script>x()</script><a href='/b'>next</a>"
    site.pages["/a"] = (200, {"Content-Type": "text/html"}, page)
    tools = create_tools(files, fetch=[site.url])
    text = await ok(tools, "fetch_url", url=f"{site.url}/a", readable=True)
    assert text.endswith(")\n\n# Café\n\n[next](/b)")
    assert "<script>" in await ok(tools, "fetch_url", url=f"{site.url}/a")
