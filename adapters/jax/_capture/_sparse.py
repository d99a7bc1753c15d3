"""A product with a `BCOO` matrix as the gather and the scatter that XLA would run for it."""

from __future__ import annotations

from typing import Any

import jax

from gnnops.adapters.jax._internals import function_of_sparse_product, varying_axes

SPARSE_PRODUCT = "bcoo_dot_general"


def jaxpr_of_sparse_product(equation: Any) -> Any:
    """None for another equation, and for operands that vary over a mesh: JAX's type for that product does not."""
    avals = [atom.aval for atom in equation.invars]
    if equation.primitive.name != SPARSE_PRODUCT or any(map(varying_axes, avals)):
        return None
    mesh = avals[-1].sharding.mesh
    axes = [(name, mesh.shape[name]) for name in mesh.manual_axes]  # of a `shard_map` around the equation
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.make_jaxpr(function_of_sparse_product(equation.params), axis_env=axes)(*avals)
