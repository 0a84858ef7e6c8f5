"""The k-means maths, in Array API code. NumPy appears only to draw random row numbers."""
