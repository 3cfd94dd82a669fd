"""Paths, file operations and searches on a tree in the store. `ws.fs` is built from these."""
