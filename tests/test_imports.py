from graphlib import TopologicalSorter

import grimp


def test_no_files_import_each_other_in_a_cycle():
    """The graph includes imports inside functions, and those for type checking."""
    graph = grimp.build_graph("kmeans_xp", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    # A cycle raises an error that lists its modules.
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("kmeans_xp._solver.lloyd") < order.index("kmeans_xp._estimators.kmeans")
