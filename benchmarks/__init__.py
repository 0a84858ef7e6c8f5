"""Benchmarks, run as `python -m benchmarks.NAME`. Each prints a table and checks its targets."""
