"""Guess which columns of an edge list hold the ends, the weight, the relation and the graph."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._io.fields import counts_rows, is_number
from .._job import option, quote
from .names import ENDS, GRAPHS, IDS, INDEX, SOURCES, TARGETS, TYPES, WEIGHTS
from .table import Table

_LONG_RUN = 20
_NOT_NODES = re.compile(r"edge(id|index)?|row|no|time(stamp)?|date")
_DIRECTIONS = {"directed", "undirected"}


@dataclass
class Roles:
    """The columns in each role. But for the two `ends` and the `features`, a role has one column or none."""

    ends: list[int]
    weight: list[int]
    relation: list[int]
    graph: list[int]
    direction: list[int]
    features: list[int]

    @property
    def used(self) -> list[int]:
        return self.ends + self.weight + self.relation + self.graph + self.direction + self.features


def choose_roles(
    table: Table, ends: Sequence[int] = (), weight: int | None = None, relation: int | None = None
) -> Roles:
    """Follow the options, then the columns' names, then what the format says in the arguments."""
    job, filled = table.job, table.filled()
    if len(filled) < 2:
        cause = f"expected a source and a target, found only {quote(table.sample[0][-1])}"
        raise table.error(f"{cause}; if the separator is unusual, give it with {option('separator')}")
    ends = [table.find(column, "columns") for column in job.take("columns") or ()] or list(ends)
    features = [table.find(column, "edge_feature_columns") for column in job.take("edge_feature_columns") or ()]
    # Gephi's Type says whether an edge has a direction.
    direction = [c for c in table.named(TYPES) if _DIRECTIONS & set(map(str.lower, table.sampled(c)))][:1]

    def choose(argument: str, pattern: re.Pattern[str], otherwise: int | None = None) -> list[int]:
        wanted = job.take(argument)
        if wanted is not None:
            return [] if wanted == "none" else [table.find(wanted, argument)]
        taken = [*ends, *direction, *(features if pattern is not WEIGHTS else [])]
        named = [column for column in table.named(pattern) if column not in taken and len(filled) > 2]
        if len(named) > 1 and pattern is WEIGHTS:
            raise table.error(
                f"columns {table.titles(*named)} could each be the weight; choose with {option(argument)}"
            )
        return named if len(named) == 1 else [] if otherwise is None or otherwise in taken else [otherwise]

    attributes = [column for column in filled[2:] if holds_weight_attribute(table, column)]
    weights = choose("weight_column", WEIGHTS, attributes[0] if attributes else weight)
    roles = Roles(
        ends, weights, choose("type_column", TYPES, relation), choose("graph_column", GRAPHS), direction, features
    )
    roles.ends = ends or _guess_ends(
        table, [column for column in filled if column not in roles.used], bool(roles.relation)
    )
    single = roles.ends + roles.weight + roles.relation + roles.graph
    if len(set(single)) < len(single):
        raise table.error(
            f"the source, target, weight, type and graph must be different columns, found {table.titles(*single)}"
        )
    return roles


def holds_weight_attribute(table: Table, column: int) -> bool:
    """Whether the fields are NetworkX's, as in {'weight': 4}."""
    return any(value.startswith("{") and "'weight':" in value for value in table.sampled(column))


def _guess_ends(table: Table, free: list[int], has_relation: bool) -> list[int]:
    """The columns with the usual names, or else the first two, unless the rows suggest otherwise."""
    settle = f"choose two columns with {option('columns')}"
    sources, targets = table.named(SOURCES), table.named(TARGETS)
    if sources and targets and len(sources + targets) > 2:
        # A subject beside a sender is the mail's, and an object beside a target is no end either.
        lesser = table.named(re.compile(r"(subject|object).*"))
        sources, targets = ([c for c in found if c not in lesser] or found for found in (sources, targets))
    if sources and targets and len(sources + targets) > 2:
        raise table.error(f"columns {table.titles(*sorted(sources + targets))} could each be an end; {settle}")
    if (sources and targets) or len(table.named(ENDS)) == 2:
        return sources + targets if sources and targets else table.named(ENDS)
    rows = table.sample
    if len(free) < 2:
        raise table.error(f"expected a source and a target beside the other columns; {settle}")
    if len(free) > 3 and all(set(fields[1:]) <= {"0", "1", "0.0", "1.0"} for fields in rows):
        raise table.error(f"this looks like a matrix of 0 and 1; pass {option('matrix', True)}, or {settle}")
    is_counted = counts_rows(table.sampled(0))
    if table.names is None and len(free) > 2 and not has_relation:
        if _first_two_are_doubtful(rows, free):
            cause = f"cannot tell which fields of {quote(' '.join(rows[0]))} are the edge; {settle}"
            raise table.error(f"{cause}, or name a column of relations with {option('type_column')}")
        # Row numbers before two columns of ids look like sources before targets and weights.
        is_long = is_counted and len(rows) >= _LONG_RUN and all(map(str.isdigit, table.sampled(2)))
        if is_long and any(fields[1] != below[0] for fields, below in itertools.pairwise(rows)):
            raise table.error(f"the first column counts the rows, so it may not be the source; {settle}")
    other = table.named(_NOT_NODES) + table.named(INDEX) + table.named(IDS) + table.named(WEIGHTS) + table.named(TYPES)
    likely = [column for column in free if column not in other]
    if free[0] in table.named(IDS) and len(likely) > 1 and not is_counted:
        raise table.error(f"column {table.titles(free[0])} could name the edge or its source; {settle}")
    return (likely if len(likely) > 1 else free)[:2]


def _first_two_are_doubtful(rows: list[list[str]], columns: list[int]) -> bool:
    """Whether the rows look like "ann knows bob", "1 -> 2" or "e 1 2", or like lists of neighbours."""
    first, second, third = ({row[c] for row in rows if c < len(row)} for c in columns[:3])
    if all(map(is_number, first | second)):
        return len({len(row) for row in rows}) > 1 and all(value.isdigit() for row in rows for value in row)
    is_arrow = not any(character.isalnum() for value in second for character in value)
    is_relation = 2 * len(second) <= len(third) and not any(value[0].isdigit() for value in second | third if value)
    return first.isdisjoint(second) and (is_arrow or is_relation or not third.isdisjoint(first | second))
