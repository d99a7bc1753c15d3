"""Every function, over the whole range of each float type."""

import numpy as np
import pytest
import scipy.special

import gnnops
from gnnops import messages as M

FUNCTIONS = {
    "exp": (M.exp, np.exp),
    "expm1": (M.expm1, np.expm1),
    "log": (M.log, np.log),
    "log1p": (M.log1p, np.log1p),
    "sqrt": (M.sqrt, np.sqrt),
    "rsqrt": (M.rsqrt, lambda x: 1 / np.sqrt(x)),
    "sin": (M.sin, np.sin),
    "cos": (M.cos, np.cos),
    "tanh": (M.tanh, np.tanh),
    "erf": (M.erf, scipy.special.erf),
    "sign": (M.sign, np.sign),
    "abs": (abs, np.abs),
    "relu": (M.relu, lambda x: np.maximum(x, 0)),
    "sigmoid": (M.sigmoid, scipy.special.expit),
    "softplus": (M.softplus, lambda x: np.logaddexp(x, 0)),
    "elu": (M.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    "gelu": (M.gelu, lambda x: x * scipy.special.ndtr(x)),
}
#: Their results move by about this many roundings for one rounding of the argument, which they incur.
CONDITION = {"gelu": lambda x: np.where(x < 0, x * x, 0)}
CONDITION_ON_GPU = CONDITION | {"sigmoid": lambda x: np.where(x < 0, -x / 2, 0)}


@gnnops.message
def every_function(x: M.Edge):
    return tuple(function(x) for function, _ in FUNCTIONS.values())


@gnnops.message
def power(a: M.Edge, b: M.Edge):
    return a**b


def arguments(dtype):
    """Every binade, the usual range densely, and the special values and the ends of the approximations."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anywhere = rng.uniform(1, 2, 4000) * 2.0 ** rng.integers(info.minexp - info.nmant, info.maxexp, 4000)
    ends = np.log([info.max, info.smallest_normal]).astype(dtype)
    special = [0, np.inf, np.nan, 1, 0.5, info.max, info.smallest_normal, *ends, *np.nextafter(ends, 0), 8192, 2**20]
    near_zeros = np.pi / 2 * rng.integers(1, 5000, 500)
    x = np.concatenate([anywhere, rng.uniform(0, 4, 3000), rng.uniform(0, 1.05 * ends[0], 2000), special, near_zeros])
    return np.resize(np.concatenate([x, -x]).astype(dtype), (2 * len(x) // 8 + 1, 8))


def run(backend, op, *arrays):
    loops = backend.put(np.zeros(len(arrays[0]), int))
    return op(gnnops.Graph(loops, loops, 1), *map(backend.put, arrays))


def assert_within(found, expected, roundings, dtype, name, at):
    """A result below the smallest normal number may be 0, and one within rounding of the largest may overflow."""
    info = np.finfo(dtype)
    rounded, found = expected.astype(dtype), found.astype(np.float64)
    close = np.abs(found - expected) <= roundings * info.eps * np.abs(expected) + 40 * float(info.smallest_normal)
    right = (close & np.isfinite(expected)) | (found == rounded) | (np.isnan(found) & np.isnan(expected))
    assert right.all(), f"{name}({at[~right][:3]}) is {found[~right][:3]}; expected {expected[~right][:3]}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions(compiled_backend, dtype):
    x = arguments(dtype)
    if compiled_backend.backend != "cpu":  # a GPU reads a subnormal argument as 0
        x[np.abs(x) < np.finfo(dtype).smallest_normal] = 0
    conditions = CONDITION_ON_GPU if compiled_backend.backend == "cuda" else CONDITION
    with np.errstate(all="ignore"):
        for (name, (_, exact)), found in zip(FUNCTIONS.items(), run(compiled_backend, every_function, x)):
            wide = x.astype(np.float64)
            roundings = 5 + 2 * conditions.get(name, np.zeros_like)(wide)
            assert_within(compiled_backend.get(found), exact(wide), roundings, dtype, name, x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers(compiled_backend, dtype):
    rng = np.random.default_rng(0)
    special = [0, 1, 2, 3, 0.5, 2.5, 1e-20, 1e20, 2**23 + 1, np.inf, np.nan]
    special += [-x for x in special] + [-0.0, 7.25]
    a, b = (np.concatenate([grid, rng.normal(0, 4, (100, 24))]).astype(dtype) for grid in np.meshgrid(special, special))
    with np.errstate(all="ignore"):
        expected = a.astype(np.float64) ** b.astype(np.float64)
        roundings = 5 + 2 * np.nan_to_num(np.abs(np.log(np.abs(expected))), posinf=0)
        found = compiled_backend.get(run(compiled_backend, power, a, b))
        assert_within(found, expected, roundings, dtype, "power", np.stack([a, b], -1))
