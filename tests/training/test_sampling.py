import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest

from gnnops._backends import compiler
from gnnops.sampling import NeighborSampler, _compiled

NODES = 600


@pytest.fixture(scope="module")
def edges():
    """Skewed degrees, with duplicates, loops and nodes that nothing enters."""
    rng = np.random.default_rng(0)
    return rng.integers(NODES, size=6000), (rng.random(6000) ** 3 * (NODES - 20)).astype(int)


def contents(blocks):
    return [[b.nodes.tolist(), b.num_dst, b.src.tolist(), b.dst.tolist(), b.edge_ids.tolist()] for b in blocks]


@pytest.mark.parametrize("fanouts", [(3, 2), (-1, 4), (0, 5), (50,), (2, 2, 2)])
def test_blocks_hold_distinct_real_edges_up_to_the_fanout(edges, fanouts):
    src, dst = edges
    degree = np.bincount(dst, minlength=NODES)
    targets = np.array([599, 0, 17, 300, 1])
    for block, fanout in zip(NeighborSampler(src, dst, NODES, fanouts).sample(targets, 7)[::-1], fanouts):
        np.testing.assert_array_equal(block.nodes[: block.num_dst], targets)
        np.testing.assert_array_equal(block.nodes[block.src], src[block.edge_ids])
        np.testing.assert_array_equal(block.nodes[block.dst], dst[block.edge_ids])
        assert sorted(block.nodes) == sorted({*targets, *src[block.edge_ids]})
        assert len(set(block.edge_ids)) == len(block.edge_ids)
        expected = degree[targets] if fanout < 0 else np.minimum(degree[targets], fanout)
        np.testing.assert_array_equal(np.bincount(block.dst, minlength=block.num_dst), expected)
        graph = block.graph()
        assert (graph.num_src, graph.num_dst, graph.num_edges) == (
            len(block.nodes),
            len(targets),
            sum(expected),
        )
        targets = block.nodes


def test_every_subset_is_equally_likely():
    count = 20_000  # nodes with five edges each, of which two are kept: ten subsets
    dst = np.repeat(np.arange(count), 5)
    (block,) = NeighborSampler(np.zeros_like(dst), dst, count, [2]).sample(np.arange(count), 3)
    _, seen = np.unique((block.edge_ids % 5).reshape(-1, 2), axis=0, return_counts=True)
    assert len(seen) == 10
    assert ((seen - count / 10) ** 2 / (count / 10)).sum() < 27.9  # chi-squared, 9 degrees, p = 0.001


def test_a_sample_depends_on_the_seed_and_not_on_the_batch(edges):
    sampler = NeighborSampler(*edges, NODES, [3, 3])
    whole = sampler.sample(np.arange(40), 1)
    assert contents(whole) == contents(pickle.loads(pickle.dumps(sampler)).sample(np.arange(40), 1))
    assert contents(whole) != contents(sampler.sample(np.arange(40), 2))
    halves = [sampler.sample(np.arange(start, 40, 2), 1) for start in (0, 1)]
    for hop in range(2):
        assert set(whole[hop].edge_ids) == {*halves[0][hop].edge_ids, *halves[1][hop].edge_ids}


def test_numpy_gives_the_same_blocks_after_one_warning(edges, monkeypatch):
    def draw():
        return contents(NeighborSampler(*edges, NODES, [4, -1, 0, 2]).sample(np.arange(0, NODES, 9), 2**64 - 1))

    def no_compiler(*_):
        raise compiler.CompileError("no C++ compiler was found")

    assert isinstance(_compiled.loops(), _compiled.CompiledLoops)
    compiled = draw()
    monkeypatch.setattr(compiler, "load", no_compiler)
    _compiled.loops.cache_clear()
    try:
        with pytest.warns(UserWarning, match="samples with NumPy") as caught:
            assert draw() == compiled
        assert len(caught) == 1
    finally:
        _compiled.loops.cache_clear()


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_worker_draws_the_same_sample(edges):
    sampler = NeighborSampler(*edges, NODES, [3, 3])
    here = sampler.sample([4, 5], 1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert contents(pool.apply_async(sampler.sample, ([4, 5], 1)).get(60)) == contents(here)


@pytest.mark.parametrize(("max_nodes", "max_edges"), [(40, None), (None, 100), (560, 2400), (NODES, 10**6)])
def test_fill_takes_the_longest_prefix_within_the_budget(edges, max_nodes, max_edges):
    sampler = NeighborSampler(*edges, NODES, [3, 3])
    order = np.random.default_rng(1).permutation(NODES)

    def fits(count):
        blocks = sampler.sample(order[:count], 5)
        nodes, edges = len(blocks[0].nodes), sum(len(block.src) for block in blocks)
        return nodes <= (max_nodes or nodes) and edges <= (max_edges or edges)

    count = sampler.fill(order, 5, max_nodes=max_nodes, max_edges=max_edges)
    assert fits(count)
    assert count == NODES or not fits(count + 1)


def test_empty_graphs_and_batches():
    sampler = NeighborSampler([], [], 3, [2])
    assert contents(sampler.sample([2], 0)) == [[[2], 1, [], [], []]]
    assert contents(sampler.sample([], 0)) == [[[], 0, [], [], []]]
    assert sampler.fill([], 0, max_nodes=1) == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: NeighborSampler([0, 3], [1, 1], 3, [1]), ValueError, "src must be from 0 to 2"),
        (lambda s: NeighborSampler([0], [2**32 + 1], 3, [1]), ValueError, "dst must be from 0 to 2"),
        (lambda s: NeighborSampler([0], [1, 2], 3, [1]), ValueError, "equally long"),
        (lambda s: NeighborSampler([0.5], [1], 3, [1]), TypeError, "src must hold integers"),
        (lambda s: NeighborSampler([0], [1], 2**31, [1]), ValueError, "num_nodes"),
        (lambda s: NeighborSampler([0], [1], 3, []), ValueError, "fanouts"),
        (lambda s: NeighborSampler([0], [1], 3, [-2]), ValueError, "a fanout"),
        (lambda s: s.sample([-1], 0), ValueError, "nodes must be from 0 to 2"),
        (lambda s: s.sample([1, 1], 0), ValueError, "distinct"),
        (lambda s: s.sample([1], -1), ValueError, "seed"),
        (lambda s: s.fill([1], 0, max_nodes=2), ValueError, "max_nodes is 2, but node 1 alone needs 3"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(NeighborSampler([0, 2], [1, 1], 3, [2]))


def test_sampling_loads_no_framework():
    code = (
        "import sys; from gnnops.sampling import NeighborSampler as S; S([0], [1], 2, [1]).sample([1], 0);"
        "sys.exit(bool({'torch', 'jax', 'cupy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
