"""Element types, by the names that all array libraries share."""

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
ITEMSIZE = {"bool": 1, **{name: int(name.lstrip("abfilnotu")) // 8 for name in FLOATS + INTEGERS}}

#: Nodes and edges are numbered with int32.
LIMIT = 2**31
#: Kernels that sum across a head hold all of it at once, on the stack of a CPU or in a GPU's local memory.
WIDEST_HEAD = 2**14


def accumulator(dtype: str) -> str:
    """The type of sums, weights and scores that go with features of `dtype`."""
    return "float64" if dtype == "float64" else "float32"
