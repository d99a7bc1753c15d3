"""Fused sparse operators for graph neural networks."""
