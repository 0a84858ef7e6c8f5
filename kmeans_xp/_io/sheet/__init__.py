"""A file with columns of any type, and the choice of those that make a table of numbers."""
