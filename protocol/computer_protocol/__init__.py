"""What the host and the daemon agree on: messages, limits, chunking and tree rules.

Nothing here does I/O or needs an event loop, except `local_files` and the `conformance` test client.
"""
