"""The rounds of a run: each one's split, what is fitted on its training rows, its feed and its model."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from gnnops.data import Dataset
from gnnops.sampling._numpy import ranges
from gnnops.training._feeds.labelled import Feed, labelled_feed
from gnnops.training._feeds.link_feed import LinkFeed
from gnnops.training._group import Group
from gnnops.training._inputs import columns, features, preparation, record
from gnnops.training._inputs.columns import Columns
from gnnops.training._inputs.leaks import check_leaks
from gnnops.training._inputs.links import Links
from gnnops.training._inputs.splits import Split, choose_splits
from gnnops.training._model.build import MakeModel, build_model, usable_features
from gnnops.training._notes import note
from gnnops.training._settings import Settings, filled
from gnnops.training._tasks import TASKS


class Experiment:
    """Nothing is fitted on a validation or test target. Those are read only to split the data and to find leaks.

    Attributes:
        data: what a checkpoint records of the data.
        splits: one for each round.
        fitted: for each round, the plain values that a checkpoint needs to treat new data in the same way.
    """

    def __init__(self, dataset: Dataset, settings: Settings, make_model: MakeModel | None = None) -> None:
        self._dataset: Any = dataset
        self._settings, self._make_model = filled(settings), make_model
        self._feed: Any = None
        self._targets: Any = None
        names: list[str] = []
        if settings.task == "link":
            self._links = Links(dataset)
            self.splits = self._links.splits(settings.folds, settings.seed)
        else:
            self._task = TASKS[self._settings.task]
            self._targets, names = self._task.read(dataset)
            self.splits = choose_splits(dataset, self._task.strata(self._targets), settings.folds, settings.seed)
        fields = self._fields_in_use()
        if isinstance(dataset.features, np.memmap) and dataset.features.size <= features.MOST_READ:
            for _ in features.pieces(Columns.of(dataset, "features").values):  # finds a NaN before any work is done
                pass
        is_encoded = {field: self._needs_encoding(field) for field in fields}
        self.data = record.describe(dataset, settings, self._targets, names, is_encoded)
        if self._targets is not None:
            inputs = fields + ["weight"] * self.data["weighted"]
            check_leaks(dataset, inputs, self.splits[0], self._targets, self._settings.task, bool(settings.allow_leaks))
        self.fitted = [self._fit(split, is_encoded) for split in self.splits]
        self._tables = {field: Columns.of(dataset, field)._replace(values=None) for field in fields}

    @property
    def preprocessing(self) -> list[str]:
        """What is done to the features, a sentence for each matrix."""
        return [
            f"{field.replace('_', ' ')}: {actions}"
            for field, encoding in self.fitted[0]["encodings"].items()
            if (actions := columns.describe(self._tables[field], encoding))
        ]

    def feed(self, index: int, group: Group) -> Feed:
        """The feed of a round. Take them in order: the data set is let go as soon as no later round needs it."""
        settings, split, fitted = self._settings, self.splits[index], self.fitted[index]
        if settings.task == "link":
            if group.size > 1:
                raise ValueError(f"link prediction runs in one process, found {group.size}")
            prepared = preparation.prepare(self._dataset, settings, self.data, fitted)
            return LinkFeed(prepared, self._links, split, settings, group.device)
        if self._dataset is not None:
            self._feed = labelled_feed(preparation.prepare(self._dataset, settings, self.data, fitted), settings, group)
            if all(later["encodings"] == fitted["encodings"] for later in self.fitted[index:]):
                self._dataset = None  # a process of a partitioned run needs only its own rows from here on
        self._feed.use(split, self._task(fitted["task"], group.device), self._targets)
        return self._feed

    def counts(self, index: int) -> dict[str, int]:
        """What the result says of a round's split."""
        return self._links.count_reverses(self.splits[index]) if self._targets is None else {}

    def model(self, index: int) -> torch.nn.Module:
        return build_model(self._settings, self.data, self.fitted[index], self._make_model)

    def _fields_in_use(self) -> list[str]:
        """The feature matrices that the model reads. Warns of what it leaves unused."""
        dataset, settings = self._dataset, self._settings
        present = [field for field in columns.FEATURE_FIELDS if getattr(dataset, field) is not None]
        if settings.ignore_edge_features:
            present = [field for field in present if field != "edge_features"]
        usable = ["features", *usable_features(settings, self._make_model)]
        unused = [field.replace("_", " ") for field in present if field not in usable]
        if dataset.edge_type is not None and settings.model != "rgcn" and settings.task != "link":
            unused.append("edge types")
        if dataset.weight is not None and settings.model not in ("gcn", "sage"):
            unused.append("edge weights")
        for what in unused:
            model = "make_model's model" if self._make_model else settings.model
            note(f"{model} does not use the {what} of {dataset.name}")
        return [field for field in present if field in usable]

    def _needs_encoding(self, field: str) -> bool:
        dataset, wish, table = self._dataset, self._settings.preprocess, Columns.of(self._dataset, field)
        if scipy.sparse.issparse(table.values):
            if wish:
                raise ValueError(f"preprocess needs dense features, but those of {dataset.name} are sparse")
            return False
        if wish is not None:
            return wish
        from_table = dataset.from_table if field == "features" else table.names is not None
        if from_table or table.categories is not None:
            return True
        return not dataset.published and columns.is_out_of_scale(table.values)

    def _fit(self, split: Split, is_encoded: dict[str, bool]) -> dict[str, Any]:
        dataset = self._dataset
        tables = {field: Columns.of(dataset, field) for field in is_encoded}
        encodings = {
            field: columns.fit(table, self._visible_rows(field, split), self._uses(field, split))
            for field, table in tables.items()
            if is_encoded[field]
        }
        widths = {"features": self.data["num_features"]} | {field: tables[field].values.shape[1] for field in tables}
        for field, encoding in encodings.items():
            widths[field] = columns.width_of(encoding)
            if not widths[field]:
                raise ValueError(
                    f"the {field.replace('_', ' ')} of {dataset.name} are all text, of which no value repeats; "
                    "train without them"
                )
        fitted: dict[str, Any] = {"widths": widths, "encodings": encodings}
        if self._targets is not None:
            weighted = bool(self._settings.class_weights)
            fitted["task"] = self._task.fit(self._targets[split.train], self.data["classes"], weighted)
        if dataset.node_ptr is not None:
            fitted["graph_size"] = max(1.0, float(np.diff(dataset.node_ptr)[split.train].mean()))
        return fitted

    def _visible_rows(self, field: str, split: Split) -> np.ndarray:
        """The rows of a feature matrix that training can see: all of one graph, but for the links that it holds out."""
        dataset, ids = self._dataset, split.train
        if dataset.node_ptr is not None and field != "graph_features":
            pointers = dataset.node_ptr if field == "features" else dataset.edge_ptr
            return ranges(pointers[ids], np.diff(pointers)[ids])
        if dataset.node_ptr is not None:
            return ids
        if self._targets is None and field == "edge_features":
            return self._links.edge[ids]
        return np.arange(len(getattr(dataset, field)))

    def _uses(self, field: str, split: Split) -> np.ndarray | None:
        """A node without a target, such as a shop among payments, informs each of its neighbours that has one."""
        dataset = self._dataset
        if field != "features" or self.data["task"] != "node" or not dataset.feature_categories:
            return None
        has_target = np.zeros(dataset.num_nodes, bool)
        has_target[np.concatenate(split)] = True
        sent, received = (
            np.bincount(own[has_target[other]], minlength=dataset.num_nodes)
            for own, other in ((dataset.src, dataset.dst), (dataset.dst, dataset.src))
        )
        return np.where(has_target, 1, np.maximum(1, np.maximum(sent, received)))
