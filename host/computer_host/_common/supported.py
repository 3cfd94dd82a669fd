"""Importing this refuses a system that lacks the file locks and signals that the host needs."""

import sys

if sys.platform == "win32":
    raise ImportError("computerd does not run on Windows itself: install and run it in WSL2")
