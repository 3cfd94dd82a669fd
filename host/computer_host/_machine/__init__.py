"""One machine for a workspace, shared by the `computer` calls that run at the same time.

A daemon serves one host. So one process, the *owner*, runs the daemon, and the others, its
*guests*, ask it over a unix socket to run their commands. Files never go that way: each process
has the workspace file open itself.
"""
