"""The JavaScript backend's engine, whose heap can be saved, loaded and replayed."""

from .._engines.files import FileService
from .._engines.javascript.driver import Engine, Run
from .._engines.javascript.values import pack, unpack
from .._engines.worker import checked_memory

__all__ = ["Engine", "FileService", "Run", "checked_memory", "pack", "unpack"]
