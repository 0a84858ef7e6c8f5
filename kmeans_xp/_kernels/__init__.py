"""The primitives that take all the time, and their compiled twins."""
