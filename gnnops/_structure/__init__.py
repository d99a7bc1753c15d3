"""A graph's edges, their sorted copies and its constant weights. The public `Graph` is in `_graph`."""
