"""Turns an expected error into a status, and a `detail` that names its cause."""

import errno
import os
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from .. import BackendError, ComputerError, ForceNeededError, RevisionError
from .._common.errors import RefusedError
from ..agent import ModelError
from .responses import Json

EXPECTED = (OSError, ValueError, ComputerError)

_BY_ERRNO: dict[int | None, int] = {
    errno.ENOENT: 404,
    errno.EACCES: 403,
    errno.EPERM: 403,
    errno.EEXIST: 409,
    errno.ENOTEMPTY: 409,
    errno.ESTALE: 409,
    errno.EFBIG: 413,
    errno.ENOSPC: 507,
}
_BY_TYPE = {RevisionError: 404, BackendError: 503, ModelError: 503, ValueError: 400}


@dataclass(frozen=True)
class Problem:
    detail: str


RESPONSES: dict[int | str, dict[str, Any]] = {
    "default": {"model": Problem, "description": "An error, and its cause"}
}


def install(app: FastAPI) -> None:
    for kind in *EXPECTED, HTTPException, RequestValidationError, ClientDisconnect:
        app.add_exception_handler(kind, _respond)


def problem(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return 422, "; ".join(causes)
        case ClientDisconnect():
            return 400, "The request was cut short."
        case ForceNeededError():
            return 409, f"{error.reason}, or pass force=true"
        case RefusedError():
            return 409, str(error)
        case OSError():
            where = f": {os.fsdecode(error.filename)}" if error.filename else ""
            return _BY_ERRNO.get(error.errno, 400), f"{error.strerror or error}{where}"
    return next((n for kind, n in _BY_TYPE.items() if isinstance(error, kind)), 500), str(error)


async def _respond(request: Request, error: Exception) -> Json:
    status, detail = problem(error)
    return Json(Problem(detail), status)
