"""The public `Graph`: how one is built, weighted, typed, pickled and multiplied. `_structure` holds its edges."""
