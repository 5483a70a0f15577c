"""Architectures, and reading their weights."""
