"""A graph's links: their split, and the pairs of nodes that are not among them."""

from typing import Any, NamedTuple

import numpy as np

from gnnops.data import Dataset
from gnnops.sampling._numpy import ranges
from gnnops.training._inputs.splits import Split, stratified_folds
from gnnops.training._notes import note

METRICS = ("roc_auc", "average_precision", "mrr", "hits@10")
_VAL_SHARE, _TEST_SHARE = 0.05, 0.1


class Queries(NamedTuple):
    """Links seen from one end: `anchor`, under `relation`, is linked to `answer`. As edges, they carry messages."""

    anchor: np.ndarray
    relation: np.ndarray
    answer: np.ndarray


class Links:
    """The distinct links of a graph. Without types, a link is an unordered pair of two different nodes.

    Attributes:
        head, relation, tail: each link's ends, and its type or 0.
        edge: the first edge of the data set that lists it.
        num_types: 0 for a graph without types.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.num_nodes, self.num_left, self.num_types = dataset.num_nodes, dataset.num_left, dataset.num_types or 0
        self._name = dataset.name
        if max(1, 2 * self.num_types) * self.num_nodes**2 >= 2**63:
            raise ValueError(f"link prediction needs types x nodes x nodes below 2^62, which {dataset.name} exceeds")
        head, tail = dataset.src.astype(np.int64), dataset.dst.astype(np.int64)
        if dataset.edge_type is None:
            edges = np.flatnonzero(head != tail)
            head, tail = np.minimum(head, tail)[edges], np.maximum(head, tail)[edges]
            relation = np.zeros_like(head)
        else:
            edges, relation = np.arange(len(head)), dataset.edge_type.astype(np.int64)
        _, first, link = np.unique(self.slots(head, relation, tail), return_index=True, return_inverse=True)
        self.head, self.relation, self.tail, self.edge = head[first], relation[first], tail[first], edges[first]
        self._part, self._listed_twice = None, 0
        if dataset.edge_split is not None:  # a link that is listed in two parts counts as held out
            self._part = np.full(len(first), -1, np.int8)
            np.maximum.at(self._part, link, dataset.edge_split[edges])
            self._listed_twice = len(np.unique(link[dataset.edge_split[edges] != self._part[link]]))

    def __len__(self) -> int:
        return len(self.head)

    def slots(self, anchor: np.ndarray, relation: Any, answer: Any) -> np.ndarray:
        """Numbers every possible link, so that the answers to one anchor and relation are consecutive."""
        return (relation * self.num_nodes + anchor) * self.num_nodes + answer

    def both_ways(self, ids: Any = slice(None)) -> Queries:
        """These links from their heads, then from their tails, where a typed link has an inverse relation."""
        head, relation, tail = self.head[ids], self.relation[ids], self.tail[ids]
        return Queries(np.r_[head, tail], np.r_[relation, relation + self.num_types], np.r_[tail, head])

    def candidates(self, anchor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first node that each anchor could be linked to, and the one past the last."""
        if self.num_left is None:
            return np.zeros_like(anchor), np.full_like(anchor, self.num_nodes)
        is_left = anchor < self.num_left
        return np.where(is_left, self.num_left, 0), np.where(is_left, self.num_nodes, self.num_left)

    def mirrors(self, ids: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Which of the links `ids` are the reverse of one of the links `others`."""
        reverses = self.slots(self.tail[others], self.relation[others], self.head[others])
        return np.isin(self.slots(self.head[ids], self.relation[ids], self.tail[ids]), reverses)

    def count_reverses(self, split: Split) -> dict[str, int]:
        """How many test links have their reverse among the training links, which a model need only turn round."""
        same = int(self.mirrors(split.test, split.train).sum()) if self.num_types else 0
        reverses = self.slots(self.tail[split.train], 0, self.head[split.train])
        other = int(np.isin(self.slots(self.head[split.test], 0, self.tail[split.test]), reverses).sum()) - same
        if same or other:
            note(
                f"{same:,} of the {len(split.test):,} test links are the reverse of a training link with the same "
                f"relation, and {other:,} more of one with another; such links can be guessed by turning those round"
            )
        return {"test_links": len(split.test), "reversed_test_links": same}

    def splits(self, folds: int | None, seed: int) -> list[Split]:
        """Folds if asked for; else the data's own split; else a seeded 85/5/10 one.

        A drawn split keeps all the links between two nodes together, whatever their type or direction.
        """
        pairs = self.slots(np.minimum(self.head, self.tail), 0 * self.head, np.maximum(self.head, self.tail))
        distinct, pair = np.unique(pairs, return_inverse=True)
        if len(distinct) < max(3, folds or 0):
            raise ValueError(
                f"link prediction needs {max(3, folds or 0)} linked pairs of nodes, {self._name} has {len(distinct)}"
            )
        if folds:
            rounds = stratified_folds(np.zeros(len(distinct), int), folds, seed)
            return [Split(*(np.flatnonzero(np.isin(pair, ids)) for ids in split)) for split in rounds]
        place = np.random.default_rng(seed).permutation(len(distinct))[pair]
        num_val, num_test = (max(1, round(share * len(distinct))) for share in (_VAL_SHARE, _TEST_SHARE))
        part = self._part
        if self._listed_twice:
            note(f"{self._listed_twice:,} links are listed in two parts of the split, and count only in the later")
        if part is None:
            part = np.where(place < num_val, 1, np.where(place < num_val + num_test, 2, 0))
        elif not (part == 1).any():
            note(f"{self._name} has no validation edges, so 5% of its training edges serve")
            places = np.unique(place[part == 0])
            part = np.where((part == 0) & np.isin(place, places[: max(1, round(_VAL_SHARE * len(places)))]), 1, part)
        split = Split(*(np.flatnonzero(part == number) for number in range(3)))
        for name, ids in split._asdict().items():
            if not len(ids):
                raise ValueError(f"the {name} split of {self._name} has no link; give folds instead")
        return [split]


class Known:
    """Some links, as the sorted slots that they fill. Without types, no node can be linked to itself either."""

    def __init__(self, links: Links, ids: Any = slice(None)) -> None:
        self._links = links
        slots = links.slots(*links.both_ways(ids))
        if not links.num_types:
            slots = np.r_[slots, np.arange(links.num_nodes) * (links.num_nodes + 1)]
        self._slots = np.sort(slots)
        self._free_before = self._slots - np.arange(len(slots))

    def _span(self, anchor: np.ndarray, relation: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each query's first slot and number of candidates, and where its known ones lie in the sorted slots."""
        low, high = self._links.candidates(anchor)
        first = self._links.slots(anchor, relation, low)
        start, stop = np.searchsorted(self._slots, first), np.searchsorted(self._slots, first + high - low)
        return first, high - low, start, stop - start

    def num_free(self, anchor: np.ndarray, relation: np.ndarray) -> np.ndarray:
        """How many of each query's candidates are no known answer."""
        _, candidates, _, known = self._span(anchor, relation)
        return candidates - known

    def answers(self, anchor: np.ndarray, relation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every known answer, as the query's position and the node."""
        _, _, start, known = self._span(anchor, relation)
        return np.repeat(np.arange(len(anchor)), known), self._slots[ranges(start, known)] % self._links.num_nodes

    def draw(self, anchor: np.ndarray, relation: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """For each query, `count` uniform draws among the candidates that are no known answer; -1 if none is left.

        The free slots are numbered, so one search finds a draw, however dense the graph.
        """
        first, candidates, start, known = (column[:, None] for column in self._span(anchor, relation))
        free = candidates - known
        number = first - start + (rng.random((len(anchor), count)) * free).astype(np.int64)
        slot = number + np.searchsorted(self._free_before, number, side="right")
        return np.where(free > 0, slot % self._links.num_nodes, -1)
