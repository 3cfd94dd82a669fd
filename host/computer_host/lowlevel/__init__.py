"""What it takes to build a layer of your own on a workspace, as the tools and the REPL do.

The agent layer reaches the core only through the rest of the SDK and this package. Here are the
conventions that its calls share with the core's. The submodules are imported by name.
"""

from .._common.authors import Author
from .._common.durations import Duration, seconds
from .._common.extras import require
from .._common.left_out import name_some
from .._common.requests import request_lines
from .._common.tracing import note_result, span

__all__ = [
    "Author",
    "Duration",
    "name_some",
    "note_result",
    "request_lines",
    "require",
    "seconds",
    "span",
]
