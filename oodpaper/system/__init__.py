"""Atomic storage, devices, argument checks, and loading users' code."""
