"""Neighbour sampling over bipartite blocks. Works on NumPy arrays and needs no framework."""

from gnnops.sampling._sampler import Block, NeighborSampler

__all__ = ["Block", "NeighborSampler"]
