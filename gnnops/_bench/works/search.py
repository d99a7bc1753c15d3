"""Neighbour search, beside the fastest library for each case. Peers give their own cheapest form of the result."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import gnnops
from gnnops._bench.cases import Case, Contender, Entry, Trial, WrongResult
from gnnops._bench.inputs.edges import Graphs, to_host

_MODULES = {"scipy": "scipy.spatial", "pykdtree": "pykdtree.kdtree"}
_TRICLINIC = np.array([[1, 0, 0], [0.3, 1, 0], [0.2, 0.25, 1]])


class Search(NamedTuple):
    function: Callable[..., Any]
    groups: int
    size: int
    #: The radius, k or ratio.
    amount: Any
    peer: str
    dims: int = 3
    #: Points in a unit of volume; without it they are normally distributed.
    density: float | None = None
    periodic: bool = False


SEARCHES = {
    "molecules": Search(gnnops.radius_graph, 128, 30, 5.0, "scipy"),
    "molecules-knn": Search(gnnops.knn_graph, 128, 30, 12, "pykdtree"),
    "triclinic-1k": Search(gnnops.radius_graph, 1, 1000, 5.0, "vesin", density=0.1, periodic=True),
    "triclinic-100k": Search(gnnops.radius_graph, 1, 100_000, 5.0, "vesin", density=0.1, periodic=True),
    "crystals": Search(gnnops.radius_graph, 64, 20, 6.0, "vesin", density=0.08, periodic=True),
    "cloud": Search(gnnops.radius_graph, 1, 100_000, 1.98, "vesin", density=1),
    "cloud-knn": Search(gnnops.knn_graph, 1, 100_000, 16, "pykdtree", density=1),
    "features-knn": Search(gnnops.knn_graph, 8, 1024, 20, "faiss", dims=64),
    "shapes-fps": Search(gnnops.farthest_points, 32, 1024, 0.5, "fpsample", density=1),
    "cloud-fps": Search(gnnops.farthest_points, 1, 100_000, 0.01, "fpsample", density=1),
}


def _points(search: Search, seed: int) -> tuple[Any, Any]:
    """`[groups, size, dims]`, and the box around each group."""
    rng, shape = np.random.default_rng(seed), (search.groups, search.size, search.dims)
    if search.density is None:
        return (2.2 * rng.standard_normal(shape)).astype(np.float32), None
    box = (_TRICLINIC if search.periodic else np.eye(3)) * (search.size / search.density) ** (1 / 3)
    dtype = np.float64 if search.periodic else np.float32
    return (rng.random(shape) @ box).astype(dtype), box.astype(dtype)


def _answer(search: Search, points: Any, box: Any) -> list[int]:
    """The sources of the first point; or the first two points chosen."""
    images = (np.indices((5, 5, 5)).reshape(3, -1).T - 2) @ box if search.periodic else np.zeros((1, search.dims))
    lengths = np.stack([np.linalg.norm(points + image - points[0], axis=1) for image in images], 1)
    if search.function is gnnops.farthest_points:
        return [0, int(lengths.argmax())]
    radius = np.sort(lengths.ravel())[search.amount + 1] if search.function is gnnops.knn_graph else search.amount
    return np.nonzero((lengths < radius) & (lengths > 0))[0].tolist()


def _ours(search: Search, points: Any, box: Any, xp: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """What is timed, and what reads `_answer` from its result."""
    options = {"batch": xp.asarray(np.arange(search.groups).repeat(search.size))} if search.groups > 1 else {}
    options |= {"cell": xp.asarray(np.tile(box, (search.groups, 1, 1)))} if search.periodic else {}

    def read(found: Any) -> Any:
        found = found[0] if search.periodic else found
        return to_host(found.src[found.dst == 0] if isinstance(found, gnnops.Graph) else found[:2])

    return partial(search.function, xp.asarray(points.reshape(-1, search.dims)), search.amount, **options), read


def _peer(search: Search, points: Any, box: Any, xp: Any) -> tuple[Callable[[], Any], Callable[[Any], Any] | None]:
    try:
        peer = importlib.import_module(_MODULES.get(search.peer, search.peer))
    except ImportError:
        raise NotImplementedError(f"{search.peer} is not installed") from None
    amount = search.amount
    apart = (points + 100 * np.arange(search.groups, dtype=points.dtype)[:, None, None]).reshape(-1, search.dims)
    if search.peer == "scipy":  # each pair once
        return lambda: peer.KDTree(apart).query_pairs(amount, output_type="ndarray"), lambda ij: ij[ij[:, 0] == 0, 1]
    if search.peer == "pykdtree":
        return lambda: peer.KDTree(apart).query(apart, amount + 1), lambda found: found[1][0, 1:]
    if search.peer == "faiss":
        return lambda: [peer.knn(x, x, amount + 1) for x in points], lambda found: found[0][1][0, 1:]
    if search.peer == "fpsample":  # it starts where it likes, so there is nothing to compare
        count, depth = int(amount * search.size), 5 if search.size < 10_000 else 7
        return lambda: [peer.bucket_fps_kdline_sampling(x, count, depth) for x in points], None

    def listed(x: Any) -> Any:
        finder = peer.NeighborList(cutoff=amount, full_list=True)
        return *finder.compute(x, box, search.periodic, "ijS" if search.periodic else "ij", copy=False), finder

    return lambda: list(map(listed, points)), lambda found: found[0][1][found[0][0] == 0]


def trial(case: Case, graphs: Graphs) -> Trial:
    def build(make: Callable[..., Any], search: Search) -> Entry:
        points, box = _points(search, graphs.seed)
        run, read = make(search, points, box, graphs.xp)

        def verify(result: Any) -> None:
            if read and sorted(read(result).tolist()) != _answer(search, points[0].astype(np.float64), box):
                raise WrongResult("the first point's result differs from brute force")

        return Entry(run, run, verify)

    search = SEARCHES[case.graph]
    if case.compare == "scaling":
        sizes = {"gnnops": search.size // 10, "10x points": search.size}
        contenders = [Contender(name, partial(build, _ours, search._replace(size=n))) for name, n in sizes.items()]
    else:
        contenders = [Contender("gnnops", partial(build, _ours, search))]
        contenders += [Contender("fastest peer", partial(build, _peer, search), search.peer)] * (graphs.xp is np)
    return Trial(contenders, search.groups * search.size, 0)
