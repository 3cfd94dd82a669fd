"""Brings the workspace's changes into a local folder, by the three-way merge.

`remember` notes when a transfer leaves the two in step, `differences` says what the workspace has
changed since, `plan` merges that with the folder, and `journal` writes it. `run` does all in turn.
"""
