"""`op.compare` and its result."""
