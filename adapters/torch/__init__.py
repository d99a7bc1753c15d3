"""PyTorch layers and bindings."""
