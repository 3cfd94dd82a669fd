"""S3Assets against a real S3 server."""

import asyncio
import contextlib
import os
import random
import subprocess
import sys
from datetime import timedelta
from urllib.parse import urlsplit

import pytest

from computer_host import Workspace
from computer_host.assets import Assets, S3Assets, ShareError, s3
from tests.assets.links import ODD_NAMES, fetch, file_name
from tests.assets.s3_server import KEYS, bucket, s3_server


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
async def ws(tmp_path, endpoint):
    store = S3Assets("shares", endpoint=endpoint, **KEYS)
    async with Workspace(tmp_path / "s3.db", backends=[], assets=store) as workspace:
        yield workspace


async def test_links_give_the_file_as_it_was_with_its_name_and_type(ws):
    large = random.Random(1).randbytes(20_000_003)
    for data in (b"", b"%PDF small", large):
        await ws.fs.write_bytes("secret-plans/card.pdf", data)
        url = await ws.assets.share("secret-plans/card.pdf", prefix="cards")
        await ws.fs.write_bytes("secret-plans/card.pdf", b"edited")
        response = await fetch(url)
        assert response.content == data
        assert response.headers["Content-Type"] == "application/pdf"
        assert file_name(response) == "card.pdf"
        assert "/shares/cards/" in url
        assert "secret-plans" not in url

    for name, shown in ODD_NAMES.items():
        await ws.fs.write_text(name, "x")
        response = await fetch(await ws.assets.share(name))
        assert (response.text, file_name(response)) == ("x", shown)

    await ws.fs.write_text("page.html", "<script></script>")
    response = await fetch(await ws.assets.share("page.html"))
    assert response.headers["Content-Disposition"].startswith("attachment;")


async def test_altered_and_expired_links_are_refused_and_expired_copies_deleted(ws, endpoint):
    await ws.fs.write_text("brief.txt", "x")
    await ws.fs.write_text("lasting.txt", "x")
    lasting = await ws.assets.share("lasting.txt", expires_after=600)
    for altered in (lasting.replace("Expires=600", "Expires=900"), lasting.partition("?")[0]):
        assert (await fetch(altered)).status_code == 403

    brief = await ws.assets.share("brief.txt", expires_after=1)
    await asyncio.sleep(2.1)
    assert (await fetch(brief)).status_code == 403
    await ws.assets.share("lasting.txt")
    names = {found["path"].split("/")[-1] for found in bucket(endpoint).list().collect()}
    assert names & {"brief.txt", "lasting.txt", "keep.txt"} == {"lasting.txt", "keep.txt"}
    assert (await fetch(lasting)).text == "x"


async def test_failures_name_their_cause(ws, endpoint):
    await ws.fs.write_text("a.txt", "x")
    with pytest.raises(ValueError, match="7 days"):
        await ws.assets.share("a.txt", expires_after=timedelta(days=8))
    wrong = S3Assets("shares", endpoint=endpoint, **KEYS | {"secret_access_key": "wrong"})
    with pytest.raises(ShareError, match="SignatureDoesNotMatch"):
        await Assets(ws, wrong).share("a.txt")


async def test_computer_share_with_a_bucket(ws, endpoint):
    await ws.fs.write_text("a.txt", "from the command")
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    env |= {f"AWS_{name.upper()}": value for name, value in KEYS.items()}
    command = [f"{os.path.dirname(sys.executable)}/computer", "-w", ws.path, "share", "a.txt"]
    env["AWS_ENDPOINT_URL"] = endpoint
    url = subprocess.check_output([*command, "--bucket", "shares"], env=env, text=True)
    assert (await fetch(url.strip())).text == "from the command"


async def test_a_slow_link_gets_our_time_limit_and_not_the_librarys(
    tmp_path, endpoint, monkeypatch
):
    """The library's is 30 s, which is too long to wait out. So ours is shown by shortening it."""

    async def pipe(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def slowly(reader, writer):
        await asyncio.sleep(0.5)
        answers, requests = await asyncio.open_connection("127.0.0.1", urlsplit(endpoint).port)
        await asyncio.gather(pipe(reader, requests), pipe(answers, writer))

    with contextlib.closing(await asyncio.start_server(slowly, "127.0.0.1")) as proxy:
        slow = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"

        async def share():
            store = S3Assets("shares", endpoint=slow, retry_config={"max_retries": 0}, **KEYS)
            async with Workspace(tmp_path / "s3.db", backends=[], assets=store) as ws:
                await ws.fs.write_text("slow.txt", "arrived")
                return await ws.assets.share("slow.txt")

        assert (await fetch(await share())).text == "arrived"
        assert timedelta(minutes=10) <= s3.REQUEST_WAIT
        monkeypatch.setattr(s3, "REQUEST_WAIT", timedelta(seconds=0.1))
        with pytest.raises(ShareError, match="cannot share through"):
            await share()
