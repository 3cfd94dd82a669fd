"""A web page and an HTTP API for one workspace, as `computer serve` runs them."""

from .._common.extras import require

require("fastapi", extra="console")
require("markdown_it", extra="console")
require("uvicorn", extra="console")

from .server import serve  # noqa: E402

__all__ = ["serve"]
