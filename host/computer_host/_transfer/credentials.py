"""Tells the credentials in a checkout, which a copy "as git sees it" leaves out."""

import posixpath
import re
from typing import Final

from .._files.ignore import Ignore

CREDENTIALS: Final = "it may hold credentials. To send it anyway, put it by name"

_ALWAYS = (
    rb"\.env(?:\..+)?|.+\.env|\.envrc|\.dev\.vars|[._]netrc|\.git-credentials|\.pypirc|\.pgpass"
    rb"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|.+\.(?:p12|pfx|jks|keystore|ppk)|master\.key"
)
# Most files with such names hold no secret, so their content decides.
_MAYBE = rb".+\.(?:pem|key|p8)|id_.+|.*(?:_key|_rsa|_ed25519)|\.npmrc|\.yarnrc\.yml|kubeconfig" + (
    rb"|.*(?:credential|secret|service.?account|key).*\.json|credentials(?:\.toml)?"
)
_NAME = re.compile(rb"(%b)|%b" % (_ALWAYS, _MAYBE), re.I | re.DOTALL)
_SAMPLE = re.compile(rb"(?:^|[.-])(?:example|sample|template|dist|defaults?)(?:$|\.)", re.I)
_SECRET = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----|_(?:auth|authToken|password)\s*=\s*[^\s$]|npmAuthToken"
    rb"|\"(?:client_secret|refresh_token)\"|aws_secret_access_key|client-key-data|^token\s*=",
    re.M,
)
_READ = 64 << 10

# Over SSH a user's name is no secret, and is needed. Over HTTP, it is often a token.
_IN_ADDRESS = re.compile(rb"((?:https?|ftps?)://)[^/\s\"]*@|(://[^/\s\":@]*):[^/\s\"]*(?=@)", re.I)
_LINE = re.compile(rb"(?:\\\r?\n|[^\n])*\n?")
_SETTING = re.compile(rb"(\s*\[\s*([\w-]+)(?:\"(?:\\.|[^\"\\])*\"|[^\]\"])*\])?\s*([\w-]*)")
_SECRET_KEY = re.compile(rb"extraheader|cookiefile|.*(?:token|secret|pass|password|api-?key)", re.I)


def is_credential(rules: Ignore, name: bytes) -> bool:
    """For a file in the directory that `rules` are for. What git tracks is no secret any more."""
    if not (rules.files and (found := _NAME.fullmatch(name))) or _SAMPLE.search(name):
        return False
    if rules.given.match(name, False)[0] is False or rules.tracks(name, False):
        return False
    if found[1]:
        return True
    return bool(_SECRET.search(rules.files.read(posixpath.join(rules.path, name), _READ) or b""))


def without_passwords(text: bytes) -> bytes:
    """Takes them out of addresses."""
    return _IN_ADDRESS.sub(lambda found: found[1] or found[2], text)


def config_without_credentials(config: bytes) -> bytes:
    """All else in git's settings stays as it is written."""
    lines, section = [], b""
    for line in _LINE.findall(config):
        setting = _SETTING.match(line)
        assert setting
        header, name, key = setting.groups()
        section = name.lower() if name else section
        if key and (section == b"credential" or _SECRET_KEY.fullmatch(key)):
            line = header + b"\n" if header else b""
        lines.append(without_passwords(line))
    return b"".join(lines)
