"""Bindings to PyTorch and JAX. Each loads its framework only when imported."""
