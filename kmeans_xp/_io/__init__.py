"""One reader per format: arrays, frames, text, Parquet, `.npy` and Dask collections."""
