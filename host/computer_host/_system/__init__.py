"""A whole system in the tree: where it comes from, and how it is installed or built."""
