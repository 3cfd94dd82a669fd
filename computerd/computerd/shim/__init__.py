"""Shows the replica as real directories, one for each folder, and reads back what commands do.

Inwards, `writer` applies the host's changes, with `build`, `staging`, `readahead` and `replaced`.
`kept` has the files that the last sandbox left.

Outwards, `inotify`, `open_files` and `links` say where to look. `scanner` looks there, and
`content` reads the files. `capture` repeats that until the result is the tree of one instant,
with `pause` to hold commands still if they never rest.

`disk` and `spill` keep the records that both directions share. `mirror` puts the parts
together, and `projection` runs them for the sync loop.
"""
