"""Markdown as a tree of plain data, from which the page builds elements. No HTML is ever parsed."""

import functools
import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_LINK = re.compile(r"(?i)https?://|mailto:")
_LONGEST = 100_000


@functools.lru_cache(256)
def parse(text: str) -> list[Any]:
    """Each item is text, or `{"tag", "children"}` with a link's `href` or a list's `start`."""
    try:
        items = _children(SyntaxTreeNode(_PARSER.parse(text))) if len(text) <= _LONGEST else []
        return items or [text]  # A line such as `[1]: source` would show as nothing.
    except RecursionError:
        return [text]


def _children(node: SyntaxTreeNode) -> list[Any]:
    return [item for child in node.children for item in _items(child)]


def _items(node: SyntaxTreeNode) -> list[Any]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "code_inline":
            return [{"tag": "code", "children": [node.content]}]
        case "fence" | "code_block":
            return [{"tag": "pre", "children": [node.content]}]
        case "link" | "image":  # Loading an image would tell its server what the model chose to.
            href = str(node.attrs.get("href") or node.attrs.get("src") or "")
            label = _children(node) or [href]
            return [{"tag": "a", "href": href, "children": label}] if _LINK.match(href) else label
    if node.type == "inline" or node.hidden:
        return _children(node)
    start = {"start": node.attrs["start"]} if "start" in node.attrs else {}
    return [{"tag": node.tag, "children": _children(node), **start}]
