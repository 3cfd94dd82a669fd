"""The three-way merge behind undo, branches and pull. It does no I/O, and is given its trees."""
