"""The workspace file: every revision of the tree, and its deduplicated content."""
