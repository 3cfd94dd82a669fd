"""Finds the files of a checkout that git would run by itself, at the user's next commit or status.

A project's other scripts run when the user says so, and can be read first. These cannot.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import PurePath

from computer_protocol.tree import Kind

from .._files.repository import Files, pointed_to
from .._git.local import LocalRepository
from .._merge.paths import Step
from .differences import Subtree
from .folder import Folder, folded

_COMMANDS = re.compile(
    rb"core\.(?:fsmonitor|editor|pager|sshcommand|askpass)|diff\.external|sequence\.editor"
    rb"|.*\.(?:clean|smudge|process|textconv|command|driver|helper|program)|pager\..*",
    re.DOTALL,
)
_INCLUDES = re.compile(rb"include(?:if\..*)?\.path", re.DOTALL)
_WORD = re.compile(rb"[^\s\"'`=;|&<>(){}$!]+")
_LEFTHOOK = [
    b"%blefthook%b.%b" % (place, scope, extension)
    for place in (b"", b".", b".config/")
    for scope in (b"", b"-local")
    for extension in (b"yml", b"yaml", b"toml", b"json")
]


def run_by_git(
    outcomes: dict[bytes, Step],
    folder: Folder,
    now: Subtree,
    files: Files,
    repositories: Iterable[LocalRepository],
) -> list[bytes]:
    """The paths among `outcomes` that would give git something new to run."""
    scripts: set[str] = set()
    folders: set[str] = set()
    for each in repositories:
        for found, paths in zip((scripts, folders), _sources(each, files), strict=True):
            found.update(folded(form) for path in paths for form in (path, os.path.realpath(path)))
    # A link in place of a folder above one of those would lead git to another file.
    watched = scripts | {
        str(up) for each in scripts | folders for up in PurePath(each, "x").parents
    }
    inside = tuple(each + "/" for each in folders)

    def is_run(path: bytes) -> bool:
        whole = folded(folder.whole(path))
        return whole in watched or whole.startswith(inside) or _is_bare_setting(path, now)

    written = (
        p for p, (_, after) in outcomes.items() if after and after.kind is not Kind.DIRECTORY
    )
    return list(filter(is_run, written))


def _sources(repository: LocalRepository, files: Files) -> tuple[list[bytes], list[bytes]]:
    """The files that hooks and settings may name, and the folders of hooks."""
    top = repository.top
    named = repository.setting(b"core.hookspath") or repository.files.common_dir + b"/hooks"
    hooks = pointed_to(top, os.path.expanduser(named))
    folders = [hooks]
    if os.path.basename(hooks) == b"_":  # Husky's hooks run those in the folder above.
        folders.append(os.path.dirname(hooks))
    paths, texts = [], []
    for folder in folders:
        with contextlib.suppress(OSError):
            scripts = [folder + b"/" + n for n in os.listdir(folder) if not n.endswith(b".sample")]
            paths += scripts
            texts += [files.read(each) or b"" for each in scripts]
    for key, value, file in repository.settings:
        if _COMMANDS.fullmatch(key):
            texts.append(value)
        elif _INCLUDES.fullmatch(key):
            beside = os.path.dirname(pointed_to(top, file))
            paths.append(pointed_to(beside, os.path.expanduser(value)))
    text = b"\n".join(each for each in texts if b"\0" not in each)
    for word in {*_WORD.findall(text), *(_LEFTHOOK if b"lefthook" in text else ())}:
        # It may start from the top, from a variable that stands for the top, or from the hook.
        inside = word.lstrip(b"/")
        paths += [pointed_to(top, word), pointed_to(top, inside), pointed_to(hooks, inside)]
    return paths, folders


def _is_bare_setting(path: bytes, now: Subtree) -> bool:
    """Git takes any folder that looks like its own for a repository, and obeys its settings."""
    directory, name = os.path.split(path)
    if name.lower() not in (b"config", b"head", b"commondir"):
        return False
    names = {each.lower() for each in now.listing(directory)}
    return names >= {b"head", b"objects", b"refs", b"config"} or names >= {b"head", b"commondir"}
