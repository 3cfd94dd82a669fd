"""Moves commits between git repositories, and combines them.

A repository in the workspace is untrusted: its hooks, filters and settings are whatever a command
wrote. So git is never run in it, and `stored` reads and writes its files itself. A repository on
the user's disk is worked by the user's own git, in `local`, with all that could run a program off.

`objects` and `graph` read commits from either. `combine` makes merge commits with this package's
own three-way merge, so that a commit comes out as the files beside it do, and `git status` is
clean. `branches` uses that when two of the workspace's branches are merged.
"""
