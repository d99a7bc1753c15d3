"""What the benchmark needs of each array library: moving data in and out, and differentiating."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnnops._bench.inputs.edges import to_host


class Plain:
    """NumPy or CuPy, in which all inputs are first made."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def put(self, array: Any, dtype: str | None = None) -> Any:
        if dtype == "bfloat16":
            try:
                import ml_dtypes
            except ImportError:
                raise NotImplementedError("bfloat16 needs PyTorch or the ml_dtypes package") from None
            return array.astype(ml_dtypes.bfloat16)
        return array.astype(dtype or array.dtype, copy=False)

    def take(self, array: Any, rows: np.ndarray | None = None) -> np.ndarray:
        """The rows, on the host in float64."""
        return to_host(array if rows is None else array[self.xp.asarray(rows)]).astype(np.float64)


class Torch(Plain):
    def put(self, array: Any, dtype: str | None = None) -> Any:
        import torch

        # The copy has PyTorch's alignment, which NumPy's arrays lack.
        tensor = torch.from_numpy(array).clone() if self.xp is np else torch.from_dlpack(array)
        return tensor.to(getattr(torch, dtype)) if dtype else tensor

    def take(self, array: Any, rows: np.ndarray | None = None) -> np.ndarray:
        array = array.detach()
        return (array if rows is None else array[rows]).cpu().double().numpy()

    def differentiated(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Callable[[Any], Any]:
        """Maps the result's gradient to the result and the inputs' gradients; None to the result alone."""
        import torch

        def call(g: Any) -> tuple[Any, ...]:
            out = function(*inputs)
            return (out,) if g is None else (out, *torch.autograd.grad(out, inputs, g))

        return call


class Jax(Plain):
    def put(self, array: Any, dtype: str | None = None) -> Any:
        import jax.numpy as jnp

        if self.xp is np:
            return jnp.array(array, dtype)
        self.xp.cuda.get_current_stream().synchronize()  # XLA has its own stream
        return jnp.array(jnp.from_dlpack(array), dtype).block_until_ready()

    def take(self, array: Any, rows: np.ndarray | None = None) -> np.ndarray:
        if rows is not None:  # on the host, indexing by JAX would compile for every shape
            array = np.asarray(array)[rows] if self.xp is np else array[rows]
        return np.asarray(array).astype(np.float64)


def library(name: str, xp: Any) -> Any:
    return {"torch": Torch, "jax": Jax}.get(name, Plain)(xp)
