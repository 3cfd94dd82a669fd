"""Interpreters in worker processes, for the light backends and the REPL.

A worker has no way out but its pipe: the host answers its file operations and calls. This package
uses only the public SDK, so that both the core and the agent layer can stand on it.
"""
