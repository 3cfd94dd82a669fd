"""Adapts the settings in a `.git` for the workspace, where the user's global ones do not reach.

Credentials come out. What decides the meaning of a checkout's bytes goes in, ahead of the
repository's own settings, which outrank it there as they do here.
"""

import os
import re
from functools import cached_property
from typing import Final

from .._files.repository import Files, pointed_to
from .._git.local import LocalRepository
from .credentials import config_without_credentials, without_passwords

EXCLUDE: Final = b"info/exclude"
# Not info/attributes, which would outrank the project's own .gitattributes.
ATTRIBUTES: Final = b"info/global-attributes"

_CARRIED = (
    *(b"user.name", b"user.email"),  # Without these, git makes no commit.
    *(b"core.autocrlf", b"core.eol", b"core.safecrlf", b"core.checkroundtripencoding"),
    *(b"core.filemode", b"core.symlinks", b"core.precomposeunicode", b"merge.renormalize"),
)
# Without these, `git commit -a` would put the large files in place of their pointers. They are not
# marked as required, so that git still works in a sandbox that has no `git-lfs`.
_LFS = b'[filter "lfs"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge -- %f\n'
_IN_GIT_DIR = rb"(?:(?:modules|worktrees)/.+/)?"
_CONFIG = re.compile(_IN_GIT_DIR + rb"config(\.worktree)?", re.DOTALL)
_RULES = re.compile(_IN_GIT_DIR + rb"(info/(?:exclude|global-attributes))", re.DOTALL)
_HAS_ADDRESSES = re.compile(_IN_GIT_DIR + rb"(?:FETCH_HEAD|logs/.+)", re.DOTALL)
_REFS = re.compile(_IN_GIT_DIR + rb"(?:logs/)?refs/.+", re.DOTALL)
_WORKTREE = re.compile(rb"^[ \t]*worktree[ \t]*=[ \t]*(.*?)[ \t\r]*$\n?", re.I | re.M)
_BARE = re.compile(rb"^([ \t]*bare[ \t]*=[ \t]*)true", re.I | re.M)


def is_config(name: bytes) -> bool:
    """Names are paths from a `.git`."""
    return bool(_CONFIG.fullmatch(name)) and not _REFS.fullmatch(name)


def is_adapted(name: bytes) -> bool:
    return is_config(name) or bool(_RULES.fullmatch(name) or _HAS_ADDRESSES.fullmatch(name))


def user_file(name: str) -> bytes:
    """Where git looks for the user's own rules, unless a setting says otherwise."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.fsencode(f"{folder}/git/{name}")


def named_worktree(config: bytes) -> bytes | None:
    found = _WORKTREE.search(config)
    return found[1].strip(b'"') if found else None


def standing_alone(config: bytes) -> bytes:
    """For a git folder that lay elsewhere, and is to be its checkout's own `.git`."""
    return _BARE.sub(rb"\1false", _WORKTREE.sub(b"", config))


def _way_to_git_dir(name: bytes, config: bytes) -> bytes:
    """From the top of its checkout. A submodule's lies inside its parent's, and names the top."""
    git_dir = os.path.normpath(b"/.git/" + os.path.dirname(name))
    return os.path.relpath(git_dir, pointed_to(git_dir, named_worktree(config) or b".."))


class GitSettings:
    def __init__(self, files: Files, repository: LocalRepository) -> None:
        self._files, self._repository = files, repository

    def adapt(self, name: bytes, data: bytes) -> bytes:
        if is_config(name):
            data = config_without_credentials(data.removeprefix(b"\xef\xbb\xbf"))
            if not name.endswith(b"config"):
                return data
            if self._rules[ATTRIBUTES]:  # Git runs at the top of a checkout, and reads from there.
                git_dir = _way_to_git_dir(name, data)
                data += b'\n[core]\n\tattributesFile = "%b/%b"\n' % (git_dir, ATTRIBUTES)
            return self._carried + data
        if found := _RULES.fullmatch(name):
            weaker = self._rules[found[1]]
            return weaker.rstrip(b"\n") + b"\n" + data if weaker not in data else data
        return without_passwords(data)

    @cached_property
    def _carried(self) -> bytes:
        own = self._repository.files.common_dir + b"/config"
        values = {
            each.key: each.value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b" ")
            for each in self._repository.settings
            if each.key in _CARRIED and pointed_to(self._repository.top, each.file) != own
        }
        text = b"".join(b'[%b]\n\t%b = "%b"\n' % (*k.split(b"."), v) for k, v in values.items())
        uses_lfs = os.path.isdir(self._repository.files.common_dir + b"/lfs")
        return text + _LFS if uses_lfs else text

    @cached_property
    def _rules(self) -> dict[bytes, bytes]:
        top = self._repository.top
        named = self._repository.setting(b"core.attributesfile") or user_file("attributes")
        attributes = self._files.read(pointed_to(top, os.path.expanduser(named))) or b""
        return {EXCLUDE: self._files.user_excludes(top), ATTRIBUTES: attributes}
