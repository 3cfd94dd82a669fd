"""A secret works towards its own hosts, and is seen nowhere else."""

import json
import logging

import pytest

from computer_host.backends import Secret
from computer_host.tools import FetchPolicy, create_tools
from tests.support import run

from .conftest import LOOPBACK
from .sites import TOKEN
from .test_allowlist import publish_repository

STAND_IN = "computerd-secret-TOKEN-placeholder"
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
SDK = """
import os, sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key=os.environ["TOKEN"])
print(client.get("/echo", cast_to=object))
"""


@pytest.fixture
async def ws(sandbox, sites):
    hosts = [sites.api.host, sites.plain.host]
    return await sandbox(network=[sites.other.host], secrets={"TOKEN": Secret(TOKEN, hosts=hosts)})


async def test_curl_git_and_sdks_use_it_and_it_is_found_nowhere(ws, sites, caplog):
    caplog.set_level(logging.DEBUG)
    publish_repository(sites.folder, "private.git")
    await ws.fs.write_text("sdk.py", SDK)
    fetch = "fetch(process.argv[1], {headers: {authorization: process.env.TOKEN}})"
    for command in [
        f"{CURL} -i {sites.api.url}/echo {sites.api.url}/gzip",
        f"python sdk.py {sites.api.url}",
        f"node -e '{fetch}.then(r => r.text()).then(console.log)' {sites.api.url}/echo",
    ]:
        printed = await run(ws, f"{command} | tee -a printed")
        assert STAND_IN in printed and TOKEN not in printed
        assert (
            sites.api.seen[-1]
            .get("Authorization", sites.api.seen[-1].get("authorization"))
            .endswith(TOKEN)
        )
    await run(ws, f"git clone -q https://agent:$TOKEN@{sites.api.host}/private.git")
    assert await ws.fs.read_text("private/file") == "kept\n"
    echoed = await run(
        ws, f"curl -s -u agent:$TOKEN {sites.api.url}/echo | cut -c17- | tr -d '\"}}' | base64 -d"
    )
    assert echoed == f"agent:{STAND_IN}"

    places = "/proc/[0-9]*/environ /workspace /tmp /home /.computerd-cache"
    assert (await ws.exec(f"grep -rlsF '{TOKEN[:-1]}''{TOKEN[-1]}' {places}")).stdout == ""
    assert TOKEN not in caplog.text + repr(ws.backends[0].description) + repr(
        Secret(TOKEN, hosts=["a"])
    )


async def test_it_goes_to_no_other_host_and_nowhere_but_in_a_header(ws, sites):
    await run(ws, f"{CURL} {sites.other.url}/echo")
    await run(ws, f"{CURL} --location-trusted '{sites.api.url}/redirect?{sites.other.url}/echo'")
    assert [each["Authorization"] for each in sites.other.seen] == [f"Bearer {STAND_IN}"] * 2
    await run(ws, f"{CURL} -H 'Host: other.test' -d $TOKEN {sites.api.url}")
    assert (sites.api.seen[-1]["Host"], sites.api.seen[-1]["body"]) == (
        sites.api.host,
        STAND_IN.encode(),
    )
    said = await run(ws, f"{CURL} {sites.api.url}/brotli")
    assert "compressed, unasked" in said and TOKEN not in said


async def test_it_does_not_come_back_later_or_in_a_usual_encoding(ws, sites):
    await run(ws, f"curl -s -u a:$TOKEN {sites.api.url}/hello")
    headers, in_a_url = json.loads(await run(ws, f"curl -s {sites.api.url}/earlier"))
    real = sites.api.seen[0]["Authorization"]
    assert (real[12:-4] in headers["Authorization"], in_a_url) == (False, STAND_IN)


async def test_a_compressed_answer_arrives_whole_or_fails(ws, sites):
    assert await run(ws, f"{CURL} {sites.api.url}/gzip") == "\0" * (1 << 20) + f"Bearer {STAND_IN}"
    assert (await ws.exec(f"{CURL} {sites.api.url}/gzip?cut")).exit_code in (18, 56)


async def test_only_a_secrets_host_is_looked_into(ws, sites):
    issuers = [
        await run(ws, f"curl -sv {each.url}/hello 2>&1 | grep issuer:")
        for each in (sites.api, sites.other)
    ]
    real = sites.authority_name
    assert [real in each for each in issuers] == [False, True]


async def test_plain_http_has_to_be_spelled_out(sandbox, sites):
    secrets = {
        "TOKEN": Secret(TOKEN, hosts=[sites.plain.url]),
        "OTHER": Secret("another value", hosts=[sites.plain.host]),
    }
    ws = await sandbox(secrets=secrets)
    for tunnel in "", "--proxytunnel":
        await run(ws, f'{CURL} {tunnel} -H "X-Other: $OTHER" {sites.plain.url}/echo')
        assert sites.plain.seen[-1]["Authorization"] == f"Bearer {TOKEN}"
        assert sites.plain.seen[-1]["X-Other"] == "computerd-secret-OTHER-placeholder"


async def test_a_server_with_the_wrong_certificate_is_not_given_it(sandbox, sites):
    impostor = f"api.test:{sites.other.port}"
    ws = await sandbox(secrets={"TOKEN": Secret(TOKEN, hosts=[impostor])})
    assert "certificate is not trusted" in await run(ws, f"{CURL} -k https://{impostor}/echo")
    assert sites.other.seen == []


async def test_with_the_whole_network_it_still_works(sandbox, sites):
    secrets = {"TOKEN": Secret(TOKEN, hosts=[sites.api.host])}
    ws = await sandbox(network=True, secrets=secrets, private_networks=[])
    await run(ws, f"{CURL} {sites.api.url}/echo {sites.other.url}/echo")
    sent = [site.seen[0]["Authorization"] for site in (sites.api, sites.other)]
    assert sent == [f"Bearer {TOKEN}", f"Bearer {STAND_IN}"]


async def test_fetch_url_uses_it_too(files, sites):
    policy = FetchPolicy(
        [sites.api.host, sites.other.host],
        redirects=1,
        private_networks=LOOPBACK,
        secrets={"TOKEN": Secret(TOKEN, hosts=[sites.api.host])},
    )
    fetch = create_tools(files, fetch=policy)["fetch_url"]
    assert STAND_IN in str(fetch.schema) and TOKEN not in str(fetch.schema) + repr(policy)
    headers = {"Authorization": f"Bearer {STAND_IN}"}
    for given in headers, [f"Authorization: Bearer {STAND_IN}"]:
        assert STAND_IN in (await fetch.run(url=f"{sites.api.url}/echo", headers=given)).text
    assert "Name: value" in (await fetch.run(url=sites.api.url, headers=["Bearer"])).text
    assert sites.api.seen[-1]["Authorization"] == f"Bearer {TOKEN}"
    await fetch.run(url=f"{sites.other.url}/echo", headers=headers)
    await fetch.run(url=f"{sites.api.url}/redirect?{sites.other.url}/echo", headers=headers)
    assert [each.get("Authorization") for each in sites.other.seen] == [f"Bearer {STAND_IN}", None]


def test_a_bad_secret_is_refused_without_being_quoted():
    for value, hosts in [(TOKEN + "\n", ["a"]), ("short", ["a"]), (TOKEN, []), (TOKEN, ["*"])]:
        with pytest.raises(ValueError, match="a secret") as raised:
            Secret(value, hosts=hosts)
        assert value.strip() not in str(raised.value)
    with pytest.raises(TypeError, match="must be a list"):
        Secret(TOKEN, hosts="example.com")
