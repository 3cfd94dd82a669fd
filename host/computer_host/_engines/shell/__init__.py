"""The light shell's worker: bashkit, on files that the host serves."""
