"""Stops a pull part of the way through, as a kill would."""

import contextlib
import os
import subprocess

import pytest

from computer_host._store import checkouts

_CHANGES = ("rename", "unlink", "mkdir", "rmdir", "link", "symlink", "fchmod")


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(steps):
    """After so many steps on the disk, with git or on the checkout, each one fails.

    Gives a list whose one item is below zero if that happened.
    """
    left = [steps]

    def dying(function):
        def call(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for name in _CHANGES:
            patch.setattr(os, name, dying(getattr(os, name)))
        patch.setattr(subprocess, "Popen", dying(subprocess.Popen))
        patch.setattr(checkouts, "save", dying(checkouts.save))
        yield left
