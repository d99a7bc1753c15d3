"""Guess which columns of an edge list hold the ends, the weight, the relation and the graph."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._io.fields import counts_rows, is_number, to_integer
from .._job import option, quote
from . import names
from .delimited import IF_LISTS, Delimited
from .names import ENDS, GRAPHS, IDS, INDEX, SOURCES, TARGETS, TYPES, WEIGHTS, bare_name
from .table import Table

_LONG_RUN, _WIDE = 20, 10
_NOT_NODES = re.compile(r"edge(id|index)?|row|no|time(stamp)?|date")
_LIST = re.compile(r"\[?\d+([,; ]+\d+)+\]?|\['.*', '.*'\]")
# Atoms and bonds, with a branch, a multiple bond or an aromatic ring, which a code such as CC12 lacks.
_SMILES = re.compile(
    r"(?=[A-Za-z[])(?=.*[Cc])(?=.*([=#(]|c\d.*c\d))(Cl|Br|[BCNOPSFIbcnops]|\[[^]]+\]|[-=#()/\\.@%\d])+"
)


@dataclass
class Roles:
    """The columns in each role. But for the two `ends` and the `features`, a role has one column or none."""

    ends: list[int]
    weight: Sequence[int] = ()
    relation: Sequence[int] = ()
    graph: Sequence[int] = ()
    direction: Sequence[int] = ()
    features: Sequence[int] = ()
    may_lack_weights: bool = False

    @property
    def used(self) -> list[int]:
        return [*self.ends, *self.weight, *self.relation, *self.graph, *self.direction, *self.features]


def choose_roles(
    table: Table, ends: Sequence[int] = (), weight: int | None = None, relation: int | None = None
) -> Roles:
    """Follow the options, then the columns' names, then what the format says in the arguments."""
    job, filled = table.job, table.filled()
    if not ends and not job.peek("columns") and not job.peek("bipartite"):
        _refuse_molecules(table)
    if len(filled) < 2:
        cause = f"expected a source and a target, found only {quote(table.sample[0][-1])}"
        raise table.error(f"{cause}; if the separator is unusual, give it with {option('separator')}")
    for triple in names.TRIPLES:
        if all(found := [table.named(pattern) for pattern in triple]):
            ends, relation = found[0] + found[2], found[1][0]
    as_before = [column for name in job.default_ends for column in table.called(name)]
    ends = table.chosen("columns", as_before if len(as_before) == 2 else ends)
    features = table.chosen("edge_feature_columns")
    direction = [column for column in table.named(TYPES) if _is_gephis_type(table, column)][:1]
    spare = [column for column in filled if column not in ends + direction] if len(filled) > 2 else []
    weights = [column for column in table.named(WEIGHTS) if column in spare]
    weights = weights or [column for column in spare[-1:] if holds_weight_attribute(table, column)]
    if len(weights) > 1 and job.peek("weight_column") is None:
        cause = f"columns {table.titles(*weights)} could each be the weight; choose with {option('weight_column')}"
        raise table.error(cause)
    relations = [column for column in table.named(TYPES) if column in spare and column not in features]
    relations = relations or [column for column in spare if column == relation]
    graphs = [column for column in table.named(GRAPHS) if column in spare and column not in features]
    # After the ends, a column that is just called "graph" could say anything about an edge.
    graphs = [c for c in graphs if bare_name(table.name(c)) != "graph" or c == next(filter(table.name, filled))]
    roles = Roles(
        ends,
        table.chosen("weight_column", weights or [column for column in spare if column == weight]),
        table.chosen("type_column", relations if len(relations) == 1 else []),
        table.chosen("graph_column", graphs if len(graphs) == 1 else []),
        direction,
        features,
    )
    free = [column for column in filled if column not in roles.used]
    roles.ends = ends or _guess_ends(table, free, bool(roles.relation))
    single = [*roles.ends, *roles.weight, *roles.relation, *roles.graph]
    if len(set(single)) < len(single):
        cause = f"the source, target, weight, type and graph must be different columns, found {table.titles(*single)}"
        raise table.error(cause)
    if [_holds_lists(table, column) for column in roles.ends] == [False, True] and job.peek("ids") is None:
        are_lines = isinstance(table, Delimited) and len(set(filled) - set(table.named(INDEX)[:1])) == 2
        advice = IF_LISTS if are_lines else "give each item a row of its own, as pandas' explode does"
        cause = f"column {table.titles(roles.ends[1])} holds lists; {advice}"
        raise table.error(f"{cause}; if each list is one id, pass {option('ids', 'text')}")
    return roles


def _holds_lists(table: Table, column: int) -> bool:
    return any(_LIST.fullmatch(value) and not is_number(value) for value in table.sampled(column))


def _refuse_molecules(table: Table) -> None:
    """One column of SMILES is a collection of graphs. Two could be pairs of drugs."""
    sampled = {column: table.sampled(column) for column in range(min(table.width, 100))}
    found = [c for c, values in sampled.items() if 3 * sum(map(bool, map(_SMILES.fullmatch, values))) > len(values)]
    found = sorted({*found, *table.named(names.MOLECULES)})
    if len(found) == 1 and not (table.named(SOURCES) and table.named(TARGETS)):
        raise table.error(
            f"column {table.titles(*found)} holds molecules as SMILES, which must first become tables, as with RDKit: "
            "one of bonds (mol_id,source,target) and one of atoms (mol_id,id,element); "
            f"if each molecule is one node, choose the two ends with {option('columns')}"
        )


def _is_gephis_type(table: Table, column: int) -> bool:
    """Whether the column says which edges have a direction. Among other relations, "directed" is one too."""
    values = set(map(str.lower, table.sampled(column))) - {"", "mixed"}
    is_named_type = table.name(column).lower() == "type" and str(table.job.peek("type_column")).lower() != "type"
    return is_named_type and bool(values) and values <= {"directed", "undirected"}


def holds_weight_attribute(table: Table, column: int) -> bool:
    """Whether the fields are NetworkX's, as in {'weight': 4}."""
    return any(value.startswith("{") and "'weight':" in value for value in table.sampled(column))


def _guess_ends(table: Table, free: list[int], has_relation: bool) -> list[int]:
    """The columns with the usual names, or else the first two, unless the rows suggest otherwise."""
    settle = f"choose two columns with {option('columns')}"
    # "subject" and "object" name the ends only if no other column does: in a table of emails, the subject is text.
    lesser = table.named(re.compile(r"(subject|object).*"))
    sources, targets = table.named(SOURCES), table.named(TARGETS)
    sources, targets = ([c for c in found if c not in lesser] or found for found in (sources, targets))
    named = sources + targets if sources and targets else table.named(ENDS)
    if len(named) == 2:
        return named
    if sources and targets:
        raise table.error(f"columns {table.titles(*sorted(named))} could each be an end; {settle}")
    rows = table.sample
    if len(free) < 2:
        raise table.error(f"expected a source and a target beside the other columns; {settle}")
    is_binary = all(set(fields[1:]) <= {"0", "1", "0.0", "1.0"} for fields in rows)
    zeros = sum(to_integer(value) == 0 for column in free[1:3] for value in table.sampled(column))
    if (len(free) > 3 and is_binary) or (len(free) >= _WIDE and zeros > len(rows)):
        raise table.error(f"this looks like a matrix; pass {option('matrix', True)}, or {settle}")
    relations = f"or name a column of relations with {option('type_column')}"
    is_counted = counts_rows(table.sampled(0))
    if table.names is None and len(free) > 2 and not has_relation:
        if _first_two_are_doubtful(rows, free):
            cause = f"cannot tell which fields of {quote(' '.join(rows[0]))} are the edge"
            raise table.error(f"{cause}; {IF_LISTS}; otherwise {settle}, {relations}")
        # Row numbers before two columns of ids look like sources before targets and weights.
        is_long = is_counted and len(rows) >= _LONG_RUN and all(map(str.isdigit, table.sampled(2)))
        if is_long and any(fields[1] != below[0] for fields, below in itertools.pairwise(rows)):
            raise table.error(f"the first column counts the rows, so it may not be the source; {IF_LISTS}, or {settle}")
    other = table.named(_NOT_NODES) + table.named(INDEX) + table.named(IDS) + table.named(WEIGHTS) + table.named(TYPES)
    likely = [column for column in free if column not in other]
    if free[0] in table.named(IDS) and len(likely) > 1 and not is_counted:
        raise table.error(f"column {table.titles(free[0])} could name the edge or its source; {settle}")
    ends = (likely if len(likely) > 1 else free)[:2]
    if table.names and len(likely) > 2 and not has_relation and _lies_between_the_ends(table, likely):
        raise table.error(f"column {table.titles(ends[1])} could be the target or a relation; {settle}, {relations}")
    if table.names and len(likely) > 2 and _precedes_the_ends(table, likely):
        raise table.error(f"columns {table.titles(*likely[1:3])} share their values, as two ends would; {settle}")
    if rivals := _rivals_of_ends(table, ends, likely):
        raise table.error(f"columns {table.titles(*rivals)} are named like nodes; {settle}, the source first")
    return ends


def _lies_between_the_ends(table: Table, columns: list[int]) -> bool:
    """Whether the first and third columns share ids, and the second has none of theirs."""
    first, second, third = (set(table.sampled(column)) - {""} for column in columns[:3])
    # A shared number may be chance, as with user 4 and a rating of 4. It counts only around a few words.
    is_few_words = 2 * len(second) <= len(third) and not any(map(is_number, second))
    return second.isdisjoint(first | third) and any(is_few_words or not is_number(value) for value in first & third)


def _precedes_the_ends(table: Table, columns: list[int]) -> bool:
    """Whether the second and third columns share many values and the first has none, as in amount,payer,payee."""
    first, second, third = (set(table.sampled(column)) for column in columns[:3])
    is_named_like_nodes = names.is_like_nodes(table.name(columns[0]))
    return len(second & third) >= _WIDE and first.isdisjoint(second | third) and not is_named_like_nodes


def _rivals_of_ends(table: Table, ends: list[int], columns: list[int]) -> list[int]:
    """The columns that are named like nodes, if they cast doubt on `ends`, which were chosen by their places."""
    kinds = {column: names.kind_of_node(table.name(column)) for column in columns}
    named = [c for c in columns if names.is_like_nodes(table.name(c))]
    firsts, seconds = map(table.sampled, ends)
    if len(named) < 2 or (set(ends).isdisjoint(named) and len({*firsts} & {*seconds}) >= _WIDE):  # one kind of node
        return []
    is_distinct = len(set(firsts)) == len(firsts) >= _LONG_RUN
    names_the_edge = len(named) > 2 and is_distinct and not names.KINDS_OF_NODE.fullmatch(kinds[ends[0]])  # txn_id
    is_backwards = ends[0] > 0 and kinds[ends[1]] == "user" != kinds[ends[0]]
    return named if names_the_edge or is_backwards or ends != named[:2] else []


def _first_two_are_doubtful(rows: list[list[str]], columns: list[int]) -> bool:
    """Whether the rows look like "ann knows bob", "1 -> 2" or "e 1 2", or like lists of neighbours."""
    first, second, third = ({row[c] for row in rows if c < len(row)} for c in columns[:3])
    is_uneven = len(set(map(len, rows))) > 1
    if all(map(is_number, first | second)):
        is_a_row_for_each_node = len(columns) > 4 and len(first) == len(rows) >= _LONG_RUN
        return (is_uneven or is_a_row_for_each_node) and all(value.isdigit() for row in rows for value in row)
    if is_uneven and not third.isdisjoint(first | second):
        return True
    is_arrow = not any(character.isalnum() for value in second for character in value)
    is_relation = 2 * len(second) <= len(third) and not any(value[0].isdigit() for value in second | third if value)
    return first.isdisjoint(second) and (is_arrow or is_relation or not third.isdisjoint(first | second))
