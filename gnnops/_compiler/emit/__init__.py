"""Writes one pass over the edges as C++, for both compiled back ends."""
