"""Keeps a local folder and a directory of the workspace in step: pull, push, and undoing a pull.

For each path there is a *base*, the version that both sides last had. A pull merges what the
workspace has changed since into the folder, and a push merges what the folder has changed into the
workspace. Commits travel apart from that, through `_git`. So whatever is in the files and in no
commit is simply left uncommitted.

- `folders` finds the folder, and `remember` notes when a plain transfer puts it in step.
- `history` moves the bases when an undo, a restore, a merge or a new branch calls for it.
- `differences` says what the workspace has changed, and `scan` what the folder has.
- `plan` merges files for a pull, `incoming` its commits, and `journal` writes to the disk.
- `outgoing` prepares a push's commits.
- `pull` and `push` do those in turn, within a `visit` to the folder.
"""
