"""Copies trees into and out of a workspace: local folders and tar archives."""
