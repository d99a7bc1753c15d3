"""The operators that programs saved by `torch.export` hold.

Today a program calls `gnnops::apply` with an operator as text: its name, and then its fields in order. So a field may
be added at the end if it has a default, and any other change needs a step here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple


def current_name(name: str) -> str:
    """Version 2 named gnnops's own operators with their modules, as other packages' still are."""
    return name.rpartition(".")[2] if name.startswith("gnnops.") else name


class FirstVersion(NamedTuple):
    """An operator that version 1 registered by itself. It gave an empty tensor for each output that it did not make."""

    name: str
    inputs: str
    fields: str
    outputs: int


_ATTENTION_INPUTS = "q k v att edge_x edge_score seed"
_ATTENTION_FIELDS = "str kind, float factor, bool self_loops, float dropout"
#: By their names in `torch.ops.gnnops`.
VERSION_1 = {
    "degree": FirstVersion("Degree", "", "", 1),
    "reduce": FirstVersion(
        "Reduce",
        "x weight edge_x self_weight winner",
        "str reduce, str combine, bool relu, bool arg, bool winner_at_src, bool ordered",
        2,
    ),
    "edge_map": FirstVersion("EdgeMap", "src_x dst_x edge_x winner", "str form, bool winner_at_src", 1),
    "softmax": FirstVersion("Softmax", "scores", "bool log", 3),
    "dropout": FirstVersion("Dropout", "x seed", "float p, bool mask", 2),
    "attention": FirstVersion("Attention", _ATTENTION_INPUTS, f"{_ATTENTION_FIELDS}, bool attention, bool tilt", 4),
    "attention_backward": FirstVersion(
        "AttentionBackward",
        f"{_ATTENTION_INPUTS} out stats tilt g g_attention offset",
        f"{_ATTENTION_FIELDS}, str wanted",
        7,
    ),
    "gcn": FirstVersion("Normalised", "x weight", "bool self_loops, bool improved, str degree, bool transposed", 1),
}


def from_version_1(old: FirstVersion, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """Today's inputs and fields, from the arguments that follow the graph's."""
    count = len(old.inputs.split())
    inputs, fields = arguments[:count], arguments[count:]
    if old.name != "Normalised":
        return inputs, fields
    (x, weight), (*options, transposed) = inputs, fields
    norm = (*options, "float64" if x.itemsize == 8 else "float32")
    return (x, None if weight is None else weight.reshape(-1)), (norm, True, True, transposed)
