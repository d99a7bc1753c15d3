"""`lint-imports` checks the layers in pyproject.toml. This checks the modules within them."""

import graphlib

import grimp


def test_no_module_imports_itself_by_any_route():
    """Imports inside functions, and those only for type checking, count too."""
    graph = grimp.build_graph("gnnops", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, which lists the cycle
    assert order.index("gnnops._operators.base") < order.index("gnnops.adapters.torch._autograd")
