"""gnnops under JAX: `fuse`, the primitives behind its functions, `Graph` as a pytree, and batches from jraph."""

from gnnops.adapters.jax import _pytree, _search  # noqa: F401
from gnnops.adapters.jax._fuse import describe, fuse
from gnnops.adapters.jax._jraph import from_jraph

__all__ = ["describe", "from_jraph", "fuse"]
