"""Looks users and groups up in a system's own /etc/passwd and /etc/group."""

import os
from typing import Final, NamedTuple

from computer_protocol import limits
from computer_protocol.content import Layout
from computer_protocol.tree import Kind, Node

from .._files.paths import Tree, resolve
from .._store import chunks
from .._store.transaction import Transaction
from .description import SystemImageError

_LARGEST_FILE: Final = 16 * limits.MIB


class Account(NamedTuple):
    user: int
    group: int
    home: str
    name: str
    groups: tuple[int, ...] = ()  # Those that /etc/group adds.


def find(db: Transaction, tree: Tree, spelled: str) -> Account:
    """From USER or USER:GROUP, each a name or a number. Empty means root."""
    user, _, group = spelled.partition(":")
    user = "0" if user == "" else user
    by = 2 if _is_id(user) else 0
    rows = [it for it in _rows(db, tree, "/etc/passwd", 6) if it[by] == user and _is_id(it[3])]
    if rows:
        account = Account(int(rows[0][2]), int(rows[0][3]), rows[0][5], rows[0][0])
    elif by or user == "root":
        account = Account(int(user) if by else 0, 0, "", "root" if user == "0" else user)
    else:
        raise SystemImageError(f"the user {user!r} is not in its /etc/passwd")
    if not group:
        joined = [it for it in _rows(db, tree, "/etc/group", 4) if account.name in it[3].split(",")]
        return account._replace(groups=(account.group, *(int(it[2]) for it in joined)))
    ids = {row[0]: row[2] for row in reversed(_rows(db, tree, "/etc/group", 3))}
    if not _is_id(number := group if _is_id(group) else ({"root": "0"} | ids).get(group, "")):
        raise SystemImageError(f"the group {group!r} is not in its /etc/group")
    return account._replace(group=int(number))


def node_at(tree: Tree, path: str | bytes) -> Node | None:
    try:
        return resolve(tree, path).node
    except OSError:
        return None


def start_of(db: Transaction, tree: Tree, path: str, length: int) -> bytes:
    """Empty if there is no such file."""
    if not ((node := node_at(tree, path)) and node.kind is Kind.FILE):
        return b""
    return chunks.read_range(db, Layout(node.content), 0, length)


def _rows(db: Transaction, tree: Tree, path: str, width: int) -> list[list[str]]:
    lines = os.fsdecode(start_of(db, tree, path, _LARGEST_FILE)).split("\n")
    return [row for line in lines if len(row := line.split(":")) >= width and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < 0xFFFF_FFFF
