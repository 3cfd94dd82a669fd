"""Who may join a running machine, as a table."""

import pytest

from computer_host._exec.machine.admission import admit
from computer_host._exec.machine.messages import Caller
from computer_host._settings.options import Option, Options

PERSON, TOOLS, PROGRAM = "person", "tools", "program"


def spec(text):
    pairs = (word.partition("=") for word in text.split())
    return Options(Option(name, value) for name, _, value in pairs).spec()


def outcome(role, asked, machine, present=(), *, up=False, plain=False, kept=""):
    others = [Caller("other", 1, each) for each in present]
    caller = Caller("this", 2, role, is_plain=plain)
    verdict = admit(
        caller, spec(asked), spec(machine), others, spec(kept or machine).access if up else None
    )
    if verdict.differences:
        return f"refused: {'; '.join(verdict.differences)}"
    return " ".join(["joins", *verdict.beyond])


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("KEY", "a secret value")


@pytest.mark.parametrize("role", [PERSON, TOOLS, PROGRAM])
@pytest.mark.parametrize(
    ("asked", "machine", "expected"),
    [
        ("", "", "joins"),
        ("allow=a.test allow=b.test", "allow=b.test allow=a.test", "joins"),
        ("secret=KEY@a.test bind=/usr", "bind=/usr:/usr:ro secret=KEY@a.test", "joins"),
        ("", "keep_home mount=shim memory=200m", "joins"),
        ("memory=2g cpus=2 quota=1g", "memory=1g cpus=1 quota=1m", "joins"),
        ("memory=100t", "", "joins"),
        ("env=A=1", "", "joins"),
        ("env=A=1", "env=A=2", "joins"),
        ("image=a", "image=a engine=podman", "joins"),
        ("memory=1g", "memory=2g", "refused: it is not held to --memory=1g"),
        ("memory=1g", "memory=none", "refused: it is not held to --memory=1g"),
        ("disk=1g", "", "refused: it is not held to --disk=1g"),
        ("quota=1g", "", "refused: it is not held to --quota=1g"),
        ("keep_home", "", "refused: it lacks --keep-home"),
        ("ephemeral=target", "ephemeral=/workspace/target/", "joins"),
        ("ephemeral=target", "", "refused: it lacks --ephemeral=/workspace/target"),
        ("mount=fuse", "mount=shim", "refused: its mount is shim, not fuse"),
        ("network", "", "refused: it lacks --network"),
        ("bind=/usr", "", "refused: it lacks --bind=/usr:/usr:ro"),
        ("", "image=a", "refused: it runs with --backend=container --image=a, and this call"),
        ("image=b", "image=a", "refused: it runs with --backend=container --image=a, and this"),
    ],
)
def test_what_holds_for_every_caller(role, asked, machine, expected):
    found = outcome(role, asked, machine)
    assert found == expected or (expected.startswith("refused") and found.startswith(expected))


@pytest.mark.parametrize(
    ("machine", "grant"),
    [
        ("network", "--network"),
        ("allow=a.test", "--allow=a.test"),
        ("allow_private=10.0.0.0/8", "--allow-private=10.0.0.0/8"),
        ("secret=KEY@a.test", "--secret=KEY@a.test"),
        ("bind=/usr:/u:rw", "--bind=/usr:/u:rw"),
        ("env=A=private", "--env=A"),
        ("ephemeral=target", "--ephemeral=/workspace/target"),
        ("memory=none", "--memory=none"),
        ("processes=9000000", "--processes=9000000"),
    ],
)
def test_only_a_person_gains_a_grant_or_plain_tools_after_up(machine, grant):
    joins, refused = f"joins {grant}", f"refused: it also grants {grant}"
    assert outcome(PERSON, "", machine, [PROGRAM]) == joins
    assert outcome(TOOLS, "", machine, up=True, plain=True) == joins
    assert outcome(TOOLS, "", machine, plain=True) == refused
    assert outcome(TOOLS, "keep_home", f"{machine} keep_home", up=True) == refused
    assert outcome(PROGRAM, "", machine, up=True, plain=True) == refused


@pytest.mark.parametrize("asked", ["allow=a.test", "secret=KEY@a.test"])
def test_hosts_and_secrets_are_added_only_among_persons(asked):
    assert outcome(PERSON, asked, "", [PERSON, PERSON], up=True) == "joins"
    for role, present in (PERSON, [PERSON, TOOLS]), (PERSON, [PROGRAM]), (TOOLS, [PERSON]):
        assert outcome(role, asked, "", present) == f"refused: it lacks --{asked}"


def test_tools_do_not_gain_what_a_person_has_lent_to_the_machine_of_up():
    lent = outcome(
        TOOLS, "", "allow=a.test secret=KEY@b.test", up=True, plain=True, kept="allow=a.test"
    )
    assert lent == "refused: it also grants --secret=KEY@b.test"


def test_an_open_network_has_every_host():
    assert outcome(PERSON, "allow=a.test", "network", [PROGRAM]) == "joins --network"


def test_a_secret_with_another_value_is_never_swapped_in(monkeypatch):
    machine = spec("secret=KEY@a.test")
    monkeypatch.setenv("KEY", "another value")
    verdict = admit(Caller("this", 1, PERSON), spec("secret=KEY@a.test"), machine, [], None)
    assert verdict.differences == ("its $KEY has another value",)


def test_a_plain_call_takes_the_kind_and_limits_that_were_given_to_up():
    assert outcome(PERSON, "", "image=a", up=True, plain=True).startswith("joins --backend=cont")
    assert outcome(PERSON, "memory=1g", "memory=2g", up=True, plain=True) == "joins"
    assert outcome(PERSON, "keep_home", "", up=True, plain=True).startswith("refused")
    assert outcome(PROGRAM, "", "image=a", up=True, plain=True).startswith("refused")
