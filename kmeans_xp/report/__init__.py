"""Column profiles, explanations of clusters, and the HTML report."""
