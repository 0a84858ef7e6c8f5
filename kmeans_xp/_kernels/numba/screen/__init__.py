"""Labels wide rows by bounding every centre with a product of bytes, and measuring only a few."""
