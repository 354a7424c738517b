from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count too. Those for type checking alone do not."""
    graph = grimp.build_graph("remit", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
