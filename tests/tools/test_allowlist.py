"""The guard's decisions alone. No test here resolves a name or opens a connection."""

from ipaddress import ip_address

import pytest

from computer_host._network.allowlist import Allowlist, RefusedError, is_public
from computer_host.tools import FetchPolicy


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        (
            "https://a.test/docs/",
            "https://a.test/docs https://A.test:443/docs/x?q=../1 https://a.test./x/../docs/y",
            "http://a.test/docs/ https://a.test:8443/docs/ https://a.test/docs-old https://a.test/ "
            "https://a.test/docs/../x https://a.test/docs/%2e%2e/x https://a.test/docs/..%2fx "
            "https://a.test/docs/%252e%252e/x https://a.test/docs/..;/x https://a.test/docs/..\\x",
        ),
        (
            "a.test",
            "http://a.test https://a.test/any",
            "https://a.test.b.test/ https://ba.test/ https://www.a.test/ https://a.test@b.test/ "
            "https://b.test/a.test https://b.test#@a.test https://b.test\\@a.test/ "
            "http://a.test:22/ http://a.test:0/ https://user:pw@a.test/ ftp://a.test/ a.test",
        ),
        ("*.a.test", "https://x.a.test/ https://y.x.a.test/", "https://a.test/ https://xa.test/"),
        ("https://a.test/*", "https://a.test/x", "http://a.test/x"),
        ("a.test:80", "http://a.test/", "https://a.test/"),
        ("bücher.test", "https://bücher.test/ https://xn--bcher-kva.test/", "https://bucher.test/"),
        ("*", "https://any.test/", "file:///etc/passwd https://any.test:8080/ http:// http://[x"),
    ],
)
def test_urls(rule, allowed, refused):
    allowlist = Allowlist([rule])
    for url in allowed.split():
        allowlist.check_url(url)
    for url in refused.split():
        with pytest.raises(RefusedError):
            allowlist.check_url(url)


@pytest.mark.parametrize("rule", ["", "ftp://a.test", "a*.test", "a.test/*/x", "a.test/?q", "u@a"])
def test_a_rule_that_would_mislead_is_refused(rule):
    with pytest.raises(ValueError, match="cannot be in a URL allowlist"):
        Allowlist([rule])


def test_a_string_is_not_a_list_of_rules():
    with pytest.raises(TypeError, match="must be a list"):
        FetchPolicy("https://a.test")


def test_which_addresses_are_public():
    private = (
        "0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 "
        "168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 "
        "fd00:ec2::254 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1:: 2001::1"
    )
    public = "1.1.1.1 172.32.0.1 2606:4700::1111 ::ffff:1.1.1.1 64:ff9b::1.1.1.1"
    assert [each for each in private.split() if is_public(ip_address(each))] == []
    assert [each for each in public.split() if not is_public(ip_address(each))] == []


def test_a_private_address_has_to_be_listed():
    allowlist = Allowlist(["*", "http://10.0.0.5", "localhost:8000"], ["192.168.7.0/24"])

    def reaches(url, address):
        try:
            allowlist.check_address(allowlist.check_url(url), ip_address(address))
        except RefusedError:
            return False
        return True

    assert reaches("http://10.0.0.5/", "10.0.0.5")
    assert reaches("http://localhost:8000/", "::1")
    assert reaches("http://wiki.test/", "192.168.7.9")
    assert not reaches("http://10.0.0.6/", "10.0.0.6")
    assert not reaches("https://10.0.0.5/", "10.0.0.5")
    assert not reaches("http://a.test/", "10.0.0.5")
    assert not reaches("http://localhost/", "127.0.0.1")
    assert not reaches("http://localhost:8000/", "10.0.0.5")
