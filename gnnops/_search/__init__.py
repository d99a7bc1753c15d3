"""Neighbour search. `functions` checks a call and makes a `Request`; `launch` answers it with `kernels_cu/search/`."""
