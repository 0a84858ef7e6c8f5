"""Starting centres: the textbook seedings, and the default search."""
