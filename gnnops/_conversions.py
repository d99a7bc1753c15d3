"""Pickled graphs name `gnnops._conversions.restore`, so that name stays."""

from gnnops._functions.graph import restore

__all__ = ["restore"]
