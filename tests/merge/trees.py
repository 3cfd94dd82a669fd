"""Tiny trees as text, and commits made against them by a real replica tree.

A tree is words: `d/` is a directory, `f=x` a file that holds "x", `l@t` a link to "t", `g==f`
another name of `f`, and a word may end in a mode, as `f=x:600` does, or an owner, as `f=x~7`.
A script is commands with `;` between them.
"""

import stat
from dataclasses import dataclass, field

from computer_host._store import conflicts
from computer_protocol.tree import WORKSPACE, Kind
from computerd.fuse.rules import Rules
from computerd.linux import RENAME_EXCHANGE
from tests.simulation.host import new_host
from tests.simulation.world import World

_USUAL_MODES = (0o644, 0o755, 0o777)


@dataclass
class Merged:
    tree: str
    conflicts: str
    bases: list[bytes] = field(default_factory=list, compare=False)


def merged(base, earlier, later, *, yielding=False):
    """Two replicas start at `base` and each run a script. They commit in this order."""
    with new_host() as host:
        world = World(host, (True, True))
        first, second = world.daemons
        run(first, "; ".join(map(_command_for, base.split())))
        world.come_to_rest()
        world.list_everything(second)
        run(first, earlier)
        run(second, later)
        second.replica.yielding = yielding
        world.commit(first)
        second.run()  # It begins its commit before it hears of the other's commit.
        world.finish()
        bases = filter(None, (conflicts.base_of(host.db, c.id) for c in conflicts.between(host.db)))
        kept = [host.data(each.kind, each.content) for each in bases]
        return Merged(show_tree(host), show_conflicts(host), kept)


def run(daemon, script):
    rules = Rules(daemon.replica, daemon.cache)

    def place(path):
        *folders, name = path.encode().split(b"/")
        parent = daemon.tree.root
        for folder in folders:
            parent = parent.children[folder]
        return parent, name

    def node(path):
        parent, name = place(path)
        return parent.children.get(name)

    def remove(parent, name):
        child = parent.children[name]
        for each in list(child.children):
            remove(child, each)
        rules.remove(parent, name, child.kind is Kind.DIRECTORY)

    for command in filter(str.strip, script.split(";")):
        match command.split():
            case ["write", path, text]:
                file = node(path) or rules.create(*place(path), stat.S_IFREG | 0o644, 0, 0)
                rules.truncate(file, 0)
                rules.write(file, 0, text.encode())
            case ["mkdir", path]:
                rules.create(*place(path), stat.S_IFDIR | 0o755, 0, 0)
            case ["symlink", path, target]:
                rules.create(*place(path), stat.S_IFLNK | 0o777, 0, 0, target.encode())
            case ["ln", path, other]:
                rules.link(node(path), *place(other))
            case ["chmod", path, mode]:
                rules.set_mode(node(path), int(mode, 8))
            case ["chown", path, owner]:
                rules.set_owner(node(path), int(owner), None)
            case ["rm", path]:
                remove(*place(path))
            case ["mv", path, other]:
                rules.rename(*place(path), *place(other), 0)
            case ["swap", path, other]:
                rules.rename(*place(path), *place(other), RENAME_EXCHANGE)
            case _:
                raise ValueError(command)


def _command_for(word):
    if "==" in word:
        return "ln {1} {0}".format(*word.split("=="))
    if "=" in word:
        return "write {} {}".format(*word.split("="))
    return "symlink {} {}".format(*word.split("@")) if "@" in word else f"mkdir {word[:-1]}"


def show_tree(host):
    first_names = {}

    def words(directory, prefix):
        for name, node in host.view.listing(directory):
            path = prefix + name.decode()
            if (first := first_names.setdefault(node.id, path)) != path:
                yield f"{path}=={first}"
                continue
            mode = "" if node.mode in _USUAL_MODES else f":{node.mode:o}"
            yield path + _show_node(host, node) + mode + (f"~{node.owner}" if node.owner else "")
            if node.kind is Kind.DIRECTORY:
                yield from words(node.id, path + "/")

    return " ".join(words(WORKSPACE, ""))


def _show_node(host, node):
    sign = {Kind.FILE: "=", Kind.DIRECTORY: "/", Kind.SYMLINK: "@"}[node.kind]
    return sign + host.data(node.kind, node.content).decode()


def show_conflicts(host):
    shown = []
    for conflict in conflicts.between(host.db):
        _, lost = conflicts.find(host.db, conflict)
        other = f" -> {conflict.other_path}" if conflict.other_path else ""
        version = _show_node(host, lost)
        if members := conflicts.members_of(host.db, conflict.id):
            files = {k: node for k, node in members.items() if node and node.kind is Kind.FILE}
            version = f"[{' '.join(k.decode() + _show_node(host, n) for k, n in files.items())}]"
        shown.append(f"{conflict.kind} {conflict.path}{version}{other}")
    return ", ".join(sorted(shown)).replace("/workspace/", "")
