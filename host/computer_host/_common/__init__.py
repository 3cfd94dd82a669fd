"""Errors, results and small helpers that every layer uses. Nothing here imports another layer."""
