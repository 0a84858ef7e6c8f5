"""The dispatch layer: namespaces, devices, budgets, and which version of a primitive runs."""
