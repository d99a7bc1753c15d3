"""The rules for each form of PyTorch code. Importing a module registers them."""

from . import _arithmetic, _batch_norm, _einsum, _pieces, _products, _scatters, _shapes  # noqa: F401
