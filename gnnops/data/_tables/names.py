"""The usual names of columns, by what they hold."""

import re

from .._io.fields import SAMPLE, is_number

_END = r"(node|vertex|user|entity)?(id|name|index)?"
SOURCES = re.compile(rf"(source|src|from|start|origin|head|sender|subject){_END}|u|i")
TARGETS = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail|receiver|object){_END}|v|j")
ENDS = re.compile(r"(node|vertex|id|user|nodeid|userid|entity)[012ab]")
WEIGHTS = re.compile(r"(edge)?weights?|w")
TYPES = re.compile(r"(edge|link|rel|relation|relationship|e)?type|(rel|relation|relationship|predicate)(id|name)?")
GRAPHS = re.compile(r"graph(id|idx|index|name)?|mol(ecule)?id")
IDS = re.compile(r"(node|vertex)?(id|idx|index)|node|vertex|unnamed0")
INDEX = re.compile(r"|unnamed0\d*|index|level0|indexlevel0")
LABELS = re.compile(r"(node|graph)?(labels?|class|category)|(ml)?target|y")
MOLECULES = re.compile(r"(canonical|isomeric)?smiles")
KINDS_OF_NODE = re.compile(r"user|customer|author|item|movie|product|book|paper|song|artist")
# Short names of a source, a relation and a target, which count only where all three stand together.
TRIPLES = [
    [re.compile(f"{name}(id)?") for name in row.split()] for row in ("h r t", "s [pr] o", "e1 r e2", "subj? pred obj")
]
SPLITS = re.compile(r"split|subset")
# Matched against the name as it is written: user_id and userId, but not "valid".
_LIKE_AN_ID = re.compile(r".*([\W_](?i:id)|[a-z]I[dD])|(?i:id)[\W_].*|id[A-Z].*|(?i:(user|item|paper|u|g?uu?)id)")

# Neo4j puts a role or a type after a colon, as in personId:ID(Person) and weight:float. RecBole has item_id:token.
_NEO4J_ROLE = re.compile(r":(id|start_id|end_id|label|type)(\([^()]*\))?$")
_TYPE = re.compile(r":(int|long|short|byte|float|double|boolean|char|string|token)(\[\]|_seq)?$", re.IGNORECASE)


def bare_name(name: str) -> str:
    """A column's name without its case, spacing and punctuation."""
    role = _NEO4J_ROLE.search(name.lower())
    return re.sub(r"[\W_]", "", role[1] if role else _TYPE.sub("", name.lower()))


def names_the_rows(names: list[str], firsts: list[str]) -> bool:
    """Whether most columns are named as the rows are, as in a matrix. A few numbers could agree by chance."""
    shared = set(names) & set(firsts)
    least = 4 if all(map(is_number, shared)) else 1
    return len(shared) > least and 2 * len(shared) > max(len(firsts), min(len(names), SAMPLE))


def is_like_an_id(name: str) -> bool:
    return _LIKE_AN_ID.fullmatch(_TYPE.sub("", name)) is not None


def kind_of_node(name: str) -> str:
    """What a column's ids are of: "user" for userId and for user_2."""
    return re.sub(r"\d|id$", "", bare_name(name))


def is_like_nodes(name: str) -> bool:
    return is_like_an_id(name) or KINDS_OF_NODE.fullmatch(kind_of_node(name)) is not None


def is_id_name(name: str) -> bool:
    return is_named(IDS, name) or is_like_an_id(name)


def is_named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(bare_name(name)) is not None
