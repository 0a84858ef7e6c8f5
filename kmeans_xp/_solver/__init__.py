"""The k-means maths: the Lloyd loop, medians, mini-batches, starts and size limits."""
