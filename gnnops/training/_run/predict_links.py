"""Scores of listed links, and each node's best new ones, from checkpoints."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from gnnops.data import Dataset
from gnnops.sampling import _checks
from gnnops.training._inputs.columns import places_of
from gnnops.training._inputs.links import Known, Links
from gnnops.training._inputs.record import type_names
from gnnops.training._model.build import MakeModel
from gnnops.training._model.link import Scorer
from gnnops.training._run.predict import Checkpoints, load_all
from gnnops.training._transfers import Device

_CHUNK = 1 << 18  # links scored at a time


def _joined(
    checkpoints: Checkpoints, dataset: Dataset, device: Device | None, make_model: MakeModel | None, allow_unseen: bool
) -> tuple[Scorer, Links, np.ndarray]:
    """One scorer for the mean of the models' scores, the links, and the models' number for each of the data's types."""
    models = load_all(checkpoints, dataset, device, make_model, allow_unseen)
    scorers, links = zip(*(model.scorer() for model in models))
    vectors = torch.cat([scorer.vectors for scorer in scorers], 1) / len(models) ** 0.5
    relations = torch.cat([scorer.relations for scorer in scorers], 1) if links[0].num_types else None
    types = places_of(type_names(dataset), models[0].data.get("types", ()))
    return Scorer(vectors, relations), links[0], types.astype(np.int64)


@torch.no_grad()
def score_links(
    checkpoints: Checkpoints,
    dataset: Dataset,
    src: ArrayLike,
    dst: ArrayLike,
    edge_type: ArrayLike | None = None,
    *,
    device: Device | None = None,
    make_model: MakeModel | None = None,
    allow_unseen: bool = False,
) -> np.ndarray:
    """The score of each link from `src` to `dst`, which are node numbers. A higher score is a likelier link.

    A typed graph needs `edge_type`. Scores are averaged over `checkpoints`, as in `predict`.
    """
    scorer, links, types = _joined(checkpoints, dataset, device, make_model, allow_unseen)
    src, dst = (end.astype(np.int64) for end in _checks.edges(src, dst, dataset.num_nodes))
    if (edge_type is None) != (not links.num_types):
        raise ValueError(f"the model was trained {'with' if links.num_types else 'without'} types; give links likewise")
    relation = np.zeros_like(src) if edge_type is None else types[_checks.ids("edge_type", edge_type, len(types))]
    if len(relation) != len(src):
        raise ValueError(f"edge_type must have one entry for each of {len(src)} links, found {len(relation)}")
    scores = np.empty(len(src), np.float32)
    for start in range(0, len(src), _CHUNK):
        rows = slice(start, start + _CHUNK)
        scores[rows] = scorer.listed(src[rows], relation[rows], dst[rows, None])[:, 0].cpu().numpy()
    return scores


@torch.no_grad()
def best_links(
    checkpoints: Checkpoints,
    dataset: Dataset,
    top: int = 10,
    *,
    device: Device | None = None,
    make_model: MakeModel | None = None,
    allow_unseen: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray]:
    """Each node's `top` best links that the data lacks, best first, as `(src, dst, edge_type, score)`.

    In a bipartite graph they go from the first side to the second. In a typed graph, a node gets `top` for each
    relation that it is already the source of; otherwise `edge_type` is None.
    """
    top = _checks.integer("top", top, 1)
    scorer, links, types = _joined(checkpoints, dataset, device, make_model, allow_unseen)
    if links.num_types:
        anchor, relation = np.divmod(np.unique(links.head * links.num_types + links.relation), links.num_types)
    else:
        anchor = np.arange(links.num_left or links.num_nodes)
        relation = np.zeros_like(anchor)
    rows, dst, scores = scorer.best(anchor, relation, top, links, Known(links))
    if not links.num_types:
        return anchor[rows], dst, None, scores
    in_data = np.zeros(links.num_types, np.int64)
    in_data[types] = np.arange(len(types))
    return anchor[rows], dst, in_data[relation[rows]], scores
