"""Rows in blocks: in memory, on a device, or on Dask."""
