"""What the host and the daemon agree on: messages, limits, chunking and tree rules.

Only `local_files` and the `conformance` test client do I/O.
"""
