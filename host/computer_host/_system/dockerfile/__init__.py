"""Builds a system from a Dockerfile."""
