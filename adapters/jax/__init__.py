"""gnnops under JAX. Importing this makes `Graph` a pytree; the functions in `gnnops` take JAX arrays as they are."""

from gnnops.adapters.jax import _pytree  # noqa: F401
from gnnops.adapters.jax._jraph import from_jraph

__all__ = ["from_jraph"]
