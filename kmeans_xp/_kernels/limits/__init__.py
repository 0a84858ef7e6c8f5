"""The primitives of an assignment within size limits. They run on the host."""
