"""Random messages against PyTorch's autograd in float64."""

import os

import pytest

from gnnops._verify import graphs
from tests.messages.random_messages import random_message
from tests.messages.support import compare_function

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
GRAPHS = ("more sources", "more targets", "medium with dropped edges", "small")

pytestmark = pytest.mark.usefixtures("small_chunks")


def check(backend, seed, **options):
    edges = graphs.standard()[GRAPHS[seed % len(GRAPHS)]]
    compare_function(backend, *random_message(seed), edges, seed=seed, **options)


@pytest.mark.parametrize("seed", range(400 if SLOW else 60))
def test_rewrites_and_derivatives(reference_backend, seed):
    check(reference_backend, seed)


@pytest.mark.parametrize("seed", range(60 if SLOW else 4))
def test_kernels(compiled_backend, seed):
    """A derivative's kernels are generated as any others are, so the first order tries the generator well enough."""
    check(compiled_backend, seed, order=2 if SLOW else 1)
