"""The public shells: they check arguments, call the solver and store its results."""
