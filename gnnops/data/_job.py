"""The state of one call to `load`: its options, its size limit and the notes that readers leave."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._dataset import DataError

MAX_BYTES = 4 << 30
MAX_COUNT = 2**31 - 1
# The least memory that a node takes, even without edges: an id, two degrees and a row pointer.
BYTES_PER_NODE = 32
# A file may declare up to this many bytes or nodes. Above that, at most 500 for each byte or edge that it holds.
_FREE_BYTES, _FREE_NODES, _PROPORTION = 16 << 20, 10_000_000, 500


def option(name: str, value: object = "...") -> str:
    """Spell an option for a message, both for the command line and for Python."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{'' if value else 'no-'}{flag} ({name}={value})"
    if value == "...":
        return f"--{flag} ({name}=...)"
    return f"--{flag} {value} ({name}={value!r})"


def quote(text: object) -> str:
    """Show a piece of the user's file: short, and with its control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


class Job:
    """Hands options to the readers and remembers which were asked for, so that none is ignored."""

    def __init__(self, max_bytes: int = MAX_BYTES, defaults: Mapping[str, Any] | None = None, **given: Any) -> None:
        self.max_bytes = max_bytes
        self.notes: list[str] = []
        # Whether the graph came as edges alone, so that a feature or label file may add nodes to it.
        self.nodes_are_open = False
        # Feature and label files that lay beside the edges in a folder.
        self.found: dict[str, list[Any]] = {"features": [], "labels": []}
        # The columns that were read as categories, in each spelling that `category_columns` may have for them.
        self.categories: set[str | int] = set()
        # The names of the edge list's source and target columns, those of all its columns, and its length.
        self.end_names: list[str] = []
        self.edge_names: list[str] = []
        self.num_edges = 0
        # For an option whose columns are spread over several tables, those that no table has had so far.
        self.unmatched: dict[str, set[str | int]] = {}
        # The names that the ends had in other data. They count only if the edge list has both.
        self.default_ends: Sequence[str] = ()
        defaults = dict(defaults or {})
        if not any(str(column).isdecimal() for column in defaults.get("columns") or ()):
            self.default_ends = defaults.pop("columns", None) or ()
        self._unused = [name for name, value in given.items() if value is not None]
        self._options = {**defaults, **{name: given[name] for name in self._unused}}

    def take(self, name: str) -> Any:
        """An option's value, or None if it was not given."""
        if name in self._unused:
            self._unused.remove(name)
        return self._options.get(name)

    def peek(self, name: str) -> Any:
        """An option's value, without counting the option as used."""
        return self._options.get(name)

    def set_default(self, name: str, value: Any) -> None:
        self._options.setdefault(name, value)

    def switch_on(self, name: str, reason: str) -> None:
        """Set an option because the file says so, unless the user gave it."""
        if self.peek(name) is None:
            self._options[name] = True
            self.note(f"{reason}, so the graph was read as {name}; see {option(name, False)}")

    def choose_split(self, count: int, file: object) -> int:
        """Which of `count` numbered splits to take."""
        chosen = self.take("split")
        if chosen is None and count > 1:
            self.note(f"the first of {count} splits was taken; choose another with {option('split')}")
        if str(chosen or 0) not in map(str, range(count)):
            raise DataError(f"expected a split from 0 to {count - 1}, found {chosen!r}", file)
        return int(chosen or 0)

    def note_twins(self, words: Iterable[str], what: str) -> None:
        """Point out two words that differ only in case, width or a final point, as a typing mistake would."""
        spelling: dict[str, str] = {}
        for word in words:
            twin = spelling.setdefault(unicodedata.normalize("NFKC", word).casefold().rstrip("."), word)
            if twin != word:
                self.note(f"{quote(twin)} and {quote(word)} are separate {what}")
                return

    def refuse_unused(self, source: object) -> None:
        # An option that only turns something off suits any data.
        denials: dict[str, Any] = dict.fromkeys(("bipartite", "matrix", "adjacency_lists"), False)
        denials |= dict.fromkeys(("weight_column", "type_column", "graph_column"), "none")
        if unused := [name for name in self._unused if self._options[name] != denials.get(name)]:
            raise DataError(f"{option(unused[0])} does not apply to this data; leave it out", source)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def check_size(self, size: int, what: str, file: object, line: int | None = None) -> None:
        """Refuse `size` bytes, before they are taken, if they pass the limit."""
        if size > self.max_bytes:
            raise DataError(
                f"{what} would take {size:,} bytes or more, past the limit of {self.max_bytes:,}; "
                f"if you trust the source, raise it with {option('max_bytes')}",
                file,
                line,
            )

    def check_unpacked(self, size: int, stored: int, what: str, file: object) -> None:
        """Refuse `size` bytes that come from `stored` bytes, if they pass the limit or are out of all proportion."""
        self.check_size(size, what, file)
        if size > max(_FREE_BYTES, _PROPORTION * stored):
            self._distrust(f"{what} gives over {_PROPORTION} times its {stored:,} bytes", file)

    def _distrust(self, claim: str, file: object, line: int | None = None) -> None:
        if self.max_bytes <= MAX_BYTES:
            advice = f"if you trust the source, pass {option('max_bytes')} with more than the default of 4G"
            raise DataError(f"{claim}, which is past the limit; {advice}", file, line)

    def check_counts(self, nodes: int, edges: int, file: object, line: int | None = None, rows: int = 0) -> None:
        """Refuse a declared size that is negative, too large, or far beyond the edges and the nodes' `rows` of data."""
        for count, what, each in ((int(nodes), "nodes", BYTES_PER_NODE), (int(edges), "edges", 8)):
            if not 0 <= count <= MAX_COUNT:
                raise DataError(f"found {count:,} {what}; the limit is 0 to {MAX_COUNT:,}", file, line)
            self.check_size(count * each, f"{count:,} {what}", file, line)
        if nodes > max(_FREE_NODES, _PROPORTION * (edges + rows)):
            self._distrust(f"it declares {nodes:,} nodes but holds only {edges + rows:,} entries", file, line)
