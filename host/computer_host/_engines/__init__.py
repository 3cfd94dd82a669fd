"""Interpreters in worker processes, for the light backends and the REPL.

A worker has no way out but its pipe: the host answers its file operations and calls.
"""
