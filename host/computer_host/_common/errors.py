"""Errors other than file errors, which are the builtin OSError subclasses."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .results import ExecResult


class ComputerError(Exception):
    """The base of this package's errors."""


class BackendError(ComputerError):
    """A backend could not start, be reached or run a command."""


class StoreError(ComputerError):
    """The workspace file could not be opened, read or written."""


class RefusedError(StoreError):
    """The file is sound, but what it now holds rules the request out, as a name in use does."""


class StoreFullError(StoreError, OSError):
    """The host's disk is full. It is an OSError too, with errno ENOSPC."""


class SyncError(ComputerError):
    """Changes made in a container are not stored. `result` is the command's, if one ran."""

    def __init__(self, message: str, result: "ExecResult | None" = None) -> None:
        super().__init__(message)
        self.result = result


class NoRoomError(SyncError):
    """They are not stored because the host's disk is full, so waiting may help."""


class LinkDownError(ConnectionError):
    """The connection is gone. Another may work."""


def damaged(problem: str) -> StoreError:
    return StoreError(f"the workspace is damaged: {problem}")
