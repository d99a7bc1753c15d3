"""Scores of links, from the vectors that an encoder gives to the nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import gnnops
from gnnops.training._inputs.links import Known, Links, Queries
from gnnops.training._model.hops import pick_rows
from gnnops.training._transfers import make_graph

_BLOCK = 1 << 21  # scores held at a time


class LinkModel(torch.nn.Module):
    """An encoder, and for a typed graph DistMult's vector of each relation and of its inverse."""

    def __init__(self, encoder: torch.nn.Module, width: int, num_types: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.relations = torch.nn.Parameter(torch.randn(2 * num_types, width)) if num_types else None

    def forward(self, *inputs: Any) -> "Scorer":
        return Scorer(self.encoder(*inputs), self.relations)


class Scorer:
    """A link's score is the dot product of its ends' vectors, weighted by its relation's if it has one."""

    def __init__(self, vectors: torch.Tensor, relations: torch.Tensor | None) -> None:
        self.vectors, self.relations = vectors, relations

    def listed(self, anchor: np.ndarray, relation: np.ndarray, answers: np.ndarray) -> torch.Tensor:
        """The scores of `answers`, which has a row of nodes for each query."""
        vectors, count = self.vectors, answers.shape[1]
        if self.relations is None:
            asking, rows = vectors, anchor
        else:
            asking, rows = self._asking(anchor, relation), np.arange(len(anchor))
        pairs = make_graph(answers.ravel(), np.repeat(rows, count), (len(vectors), len(asking)), vectors.device)
        return gnnops.sddmm(pairs, vectors, asking).view(len(anchor), count)

    def ranks(self, queries: Queries, links: Links, known: Known) -> np.ndarray:
        """Each answer's place among the candidates that are no known answer. Tied scores share their places."""
        ranks = np.empty(len(queries.anchor))
        for rows, low, scores in self._blocks(queries.anchor, queries.relation, links):
            own = scores.gather(1, torch.tensor(queries.answer[rows, None] - low, device=scores.device))
            _hide_known(scores, low, known, queries.anchor[rows], queries.relation[rows])
            # Higher scores count 1, ties a half, lower ones 0.
            above = (scores.sub_(own).sign_().sum(1, dtype=torch.float64) + scores.shape[1]) / 2
            ranks[rows] = 1 + above.cpu().numpy()
        return ranks

    def best(
        self, anchor: np.ndarray, relation: np.ndarray, count: int, links: Links, known: Known
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Up to `count` new answers to each query, best first, as the query's position, the node and the score."""
        found = []
        for rows, low, scores in self._blocks(anchor, relation, links):
            _hide_known(scores, low, known, anchor[rows], relation[rows])
            top, nodes = (part.cpu().numpy() for part in scores.topk(min(count, scores.shape[1])))
            is_new = top > -np.inf
            found.append((np.repeat(rows, is_new.sum(1)), nodes[is_new] + low, top[is_new]))
        rows, nodes, top = map(np.concatenate, zip(*found))
        return rows, nodes, top

    def _asking(self, anchor: np.ndarray, relation: np.ndarray) -> torch.Tensor:
        vectors = pick_rows(self.vectors, anchor)
        return vectors if self.relations is None else vectors * pick_rows(self.relations, relation)

    def _blocks(
        self, anchor: np.ndarray, relation: np.ndarray, links: Links
    ) -> Iterator[tuple[np.ndarray, int, torch.Tensor]]:
        """Yields the positions of a few queries, their first candidate, and the scores of all their candidates."""
        lows, highs = links.candidates(anchor)
        for low in np.unique(lows).tolist():  # a bipartite graph has two ranges of candidates
            side = np.flatnonzero(lows == low)
            candidates = self.vectors[low : highs[side[0]]]
            step = max(16, _BLOCK // len(candidates))
            for start in range(0, len(side), step):
                rows = side[start : start + step]
                yield rows, low, self._asking(anchor[rows], relation[rows]) @ candidates.T


def _hide_known(scores: torch.Tensor, low: int, known: Known, anchor: np.ndarray, relation: np.ndarray) -> None:
    rows, nodes = (torch.tensor(part, device=scores.device) for part in known.answers(anchor, relation))
    scores[rows, nodes - low] = -torch.inf
