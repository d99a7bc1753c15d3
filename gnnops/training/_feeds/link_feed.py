"""Steps and evaluation of link prediction. A link that is being scored never carries a message."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special
import torch
from torch.nn import functional

from gnnops.data import Dataset
from gnnops.training import _metrics
from gnnops.training._feeds.labelled import Wanted
from gnnops.training._inputs import features
from gnnops.training._inputs.links import METRICS, Known, Links, Queries
from gnnops.training._inputs.splits import Split, derive_seed
from gnnops.training._model.link import LinkModel, Scorer
from gnnops.training._notes import note
from gnnops.training._settings import Settings, filled
from gnnops.training._transfers import Device, make_graph, to_device

_STEPS = 4  # in an epoch, by default. A step's links carry no messages, so it may take only a part of them
_MOST_TYPED_BATCH = 1 << 14  # limits memory: each typed link takes a vector and many negatives
_SCORES_AN_EPOCH, _SCORES_AT_THE_END = 1 << 26, 1 << 31  # ranking takes a sample of the links to stay within these
_FEWEST_RANKED = 500  # links


class Messages:
    """The encoder's inputs, with any choice of links as the edges."""

    def __init__(self, dataset: Dataset, links: Links, settings: Settings, device: Device) -> None:
        self._dataset, self._links, self._device = dataset, links, device
        self._typed = settings.model == "rgcn"
        self._x = features.feature_rows(features.node_table(dataset.features, dataset.num_nodes), None, device)

    def along(self, ids: np.ndarray) -> tuple[Any, ...]:
        data, links = self._dataset, self._links
        src, relation, dst = links.both_ways(ids)
        edges = np.tile(links.edge[ids], 2)
        graph = make_graph(src, dst, data.num_nodes, self._device, None if data.weight is None else data.weight[edges])
        if self._typed:
            graph = graph.with_types(to_device(relation, self._device), 2 * links.num_types)
        if data.edge_features is None:
            return self._x, graph
        return self._x, graph, features.dense_rows(data.edge_features, edges, self._device)


class LinkFeed:
    """Shuffled batches of training links, each scored against drawn negatives from both its ends."""

    monitored: tuple[str, ...] = ("val",)

    def __init__(self, dataset: Dataset, links: Links, split: Split, settings: Settings, device: Device) -> None:
        self._links, self._split, self._settings, self._device = links, split, filled(settings), device
        self.num_train = len(split.train)
        self._batch_size = settings.batch_size or -(-self.num_train // _STEPS)
        if links.num_types and not settings.batch_size:
            self._batch_size = min(self._batch_size, _MOST_TYPED_BATCH)
        if self._batch_size >= self.num_train > 1:
            raise ValueError(
                f"batch_size must be below the {self.num_train:,} training links, since a step's links carry no "
                f"messages; found {self._batch_size}"
            )
        self._messages = Messages(dataset, links, settings, device)
        self._carriers = split.train[~links.mirrors(split.train, np.r_[split.val, split.test])]
        self._whole = self._messages.along(self._carriers)
        # Training must not avoid the held-out links as negatives: that would tell it which they are.
        self._trained, self._all = Known(links, split.train), Known(links)

    def batches(self, seed: int) -> Iterator[Any]:
        order = np.random.default_rng(seed).permutation(self._split.train)
        for start in range(0, len(order), self._batch_size):
            yield np.sort(order[start : start + self._batch_size]), derive_seed(seed, start)

    def load(self, batch: Any) -> Any:
        hidden = np.zeros(len(self._links), bool)
        hidden[batch[0]] = True
        return self._messages.along(self._carriers[~hidden[self._carriers]]), *batch

    def loss(self, model: LinkModel, loaded: Any) -> tuple[torch.Tensor, int]:
        inputs, ids, seed = loaded
        return self._contrast(model(*inputs), self._links.both_ways(ids), self._trained, seed), len(ids)

    def evaluate(self, model: LinkModel, wanted: Wanted, final: bool) -> dict[str, Any]:
        scorer, row = model(*self._whole), {}
        for name, metrics in wanted.items():
            ids, seed = getattr(self._split, name), derive_seed(self._settings.seed, name)
            queries = self._links.both_ways(ids)
            loss = row[f"{name}_loss"] = self._contrast(scorer, queries, self._all, seed).item() / len(ids)
            if not math.isfinite(loss):
                continue
            values: dict[str, Any] = {}
            if set(metrics) & set(_metrics.RANKING):
                truth, scores = self._against_random_pairs(scorer, ids, seed)
                values |= {m: _metrics.measure(m, truth, scores) for m in metrics if m in _metrics.RANKING}
            if set(metrics) - set(_metrics.RANKING):
                ranks = scorer.ranks(self._to_rank(name, final), self._links, self._all)
                values |= {"mrr": float(np.mean(1 / ranks)), "hits@10": float(np.mean(ranks <= 10))}
            row |= {f"{name}_{metric}": values[metric] for metric in metrics}
        return row

    def baselines(self, chosen: str) -> dict[str, float | None]:
        """What random scores get on average: every place among the candidates is then equally likely."""
        queries = self._to_rank("test", final=True)
        if (ranked := len(queries.anchor) // 2) < len(self._split.test):
            note(f"mrr and hits@10 are taken on a sample of {ranked:,} of the {len(self._split.test):,} test links")
        places = 1 + self._all.num_free(queries.anchor, queries.relation)
        harmonic = scipy.special.digamma(places + 1) + np.euler_gamma
        means = (0.5, 0.5, float(np.mean(harmonic / places)), float(np.mean(np.minimum(10, places) / places)))
        return dict(zip(METRICS, means))

    def traffic(self) -> dict[str, int]:
        return {}

    def _contrast(self, scorer: Scorer, queries: Queries, known: Known, seed: int) -> torch.Tensor:
        """The loss of links against their negatives, summed over the links and averaged over their two ends."""
        anchor, relation, answer = queries
        negatives = known.draw(anchor, relation, self._settings.negatives, np.random.default_rng(seed))
        scores = scorer.listed(anchor, relation, np.c_[answer, np.maximum(negatives, 0)])
        own = scores[:, 0]
        others = scores[:, 1:].masked_fill(to_device(negatives[:, :1] < 0, self._device), -torch.inf)
        if self._links.num_types:  # judged by rank, so only the order among one query's candidates matters
            return (torch.cat([own[:, None], others], 1).logsumexp(1) - own).sum() / 2
        return (functional.softplus(-own) + functional.softplus(others).mean(1)).sum() / 2

    def _against_random_pairs(self, scorer: Scorer, ids: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each is a link, and its score: the links, and as many unlinked pairs with the same relations."""
        links, rng = self._links, np.random.default_rng(seed)
        head, relation, tail = links.head[ids], links.relation[ids], links.tail[ids]
        anchor = rng.integers(*links.candidates(tail))
        answer = self._all.draw(anchor, relation, 1, rng)[:, 0]
        drawn = answer >= 0
        scores = scorer.listed(
            np.r_[head, anchor[drawn]], np.r_[relation, relation[drawn]], np.r_[tail, answer[drawn]][:, None]
        )
        return np.arange(len(scores)) < len(ids), scores[:, 0].cpu().numpy()

    def _to_rank(self, name: str, final: bool) -> Queries:
        """The part's links, or a fixed sample of them where ranking all would take too long."""
        ids = getattr(self._split, name)
        most = max(_FEWEST_RANKED, (_SCORES_AT_THE_END if final else _SCORES_AN_EPOCH) // (2 * self._links.num_nodes))
        if len(ids) > most:
            ids = np.random.default_rng(derive_seed(self._settings.seed, name, "ranks")).permutation(ids)[:most]
        return self._links.both_ways(ids)
