"""Shows the replica as a real directory, and reads back what commands do to it.

Inwards, `writer` applies the host's changes, with `build`, `staging`, `readahead` and `replaced`.

Outwards, `inotify`, `open_files` and `links` say where to look. `scanner` looks there, and
`content` reads the files. `capture` repeats that until the result is the tree of one instant,
with `pause` to hold commands still if they never rest.

`disk`, `root` and `spill` keep the records that both directions share. `mirror` puts the parts
together, and `projection` runs them for the sync loop.
"""
