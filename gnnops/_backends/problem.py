"""An operator's declaration as C++: its macros, its operand list, and a struct for each pass."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gnnops._arrays.dtypes import accumulator
from gnnops._operators.base import Operator
from gnnops._operators.declarations import Operand, Pass, Role, Signature, Tiling, Walk
from gnnops.kernels_cu import FOLDER

_REALS = {"float32": "float", "float64": "double", "int32": "int", "int64": "long long"}
_ELEMENTS = {
    Role.FEATURES: "T",
    Role.WIDE_FEATURES: "real",
    Role.PER_HEAD: "real",
    Role.INDICES: "int",
    Role.LOOKUP: "int",
    Role.FLAGS: "unsigned char",
    Role.SEED: "unsigned",
}


class Problem(NamedTuple):
    """What both compiled back ends need to know of an operator and its operands."""

    op: Operator
    signature: Signature
    dtype: str
    heads: int
    key_width: int
    value_width: int
    present: tuple[Operand, ...]
    passes: tuple[Pass, ...]
    tiling: Tiling | None

    @classmethod
    def of(cls, op: Operator, signature: Signature) -> Problem:
        dtype, heads, key_width, value_width = op.widths(signature)
        names = op.present(signature)
        present = tuple(operand for operand in (*op.inputs, *op.outputs) if operand.name in names)
        if op.divisible and not any(operand.role in (Role.PER_HEAD, Role.SEED) for operand in present):
            heads, key_width, value_width = 1, heads * key_width, heads * value_width  # nothing tells heads apart
        return cls(
            op, signature, dtype, heads, key_width, value_width, present, op.passes(signature), op.tiling(signature)
        )

    @property
    def name(self) -> str:
        return f"{self.op.kernel}-{self.dtype}-{self.heads}x{self.value_width}"

    @property
    def divisible(self) -> bool:
        return self.tiling.divisible if self.tiling else self.op.divisible

    @property
    def total_columns(self) -> int:
        """The elements of the output that gets a pass's total."""
        results = dict(zip(self.op.output_names, self.op.results(self.signature)))
        totals = (results[step.total] for step in self.passes if step.total)
        return max((math.prod(result.tail) for result in totals if result), default=0)

    def defines(self) -> tuple[tuple[str, int | str], ...]:
        op, options = self.op, self.op.options(self.signature)
        for name, value in options.items():
            # An operator's fields may come from an exported program.
            if isinstance(value, str) and not (value.isascii() and value.isidentifier()):
                raise ValueError(f"{op.kernel}'s option {name} is {value!r}; expected a number or an identifier")
        seeds = (entry[0][0] for x, entry in zip(op.inputs, self.signature) if entry and x.role is Role.SEED)
        defines = {
            "REAL": _REALS[accumulator(self.dtype)],
            "HEADS": self.heads,
            "KEY_WIDTH": self.key_width,
            "VALUE_WIDTH": self.value_width,
            "DIVISIBLE": self.divisible,
            "ONE_HEAD_TILES": self.tiling is not None,
            "TOTAL_COLUMNS": self.total_columns,
            "SEEDS": next(seeds, 1),
            "OPERANDS(X)": _operand_list(op, self.signature),
            **options,
            **{f"HAS_{x.name.upper()}": x in self.present for x in (*op.inputs, *op.outputs)},
        }
        return tuple(defines.items())

    def parts(self, passes: Iterable[Pass]) -> tuple[Path | str, ...]:
        """The source that goes between a back end's vocabulary and its traversal."""
        structs = "\n".join(map(_pass_struct, dict.fromkeys(passes)))
        return FOLDER / "shared.h", *self.op.headers, self.op.generated_source(self.signature), structs


def _operand_list(op: Operator, signature: Signature) -> str:
    inputs = [f"X(const {_ELEMENTS[x.role]}*, {x.name})" for x in op.inputs]
    outputs = [f"X({_ELEMENTS[x.role]}*, {x.name})" for x in op.outputs]
    lengths = [f"X(long long, {name})" for name in op.lengths(signature)]
    scalars = [f"X(real, {name})" for name in op.scalars()]
    return " ".join([*inputs, *outputs, *lengths, *scalars])


def struct_name(step: Pass) -> str:
    """The generated template that a traversal runs: the header's struct, with the declared traits."""
    return f"{step.name}_pass"


def _pass_struct(step: Pass) -> str:
    total = f"p.{step.total}" if step.total else "nullptr"
    return f"""template <class At>
struct {struct_name(step)} : {step.name.title().replace("_", "")}<At> {{
  static constexpr bool WALKS = {step.walk is not Walk.ROWS:d}, MERGES = {step.merges:d};
  static constexpr bool SUMS_TOTAL = {step.total is not None:d};
  static constexpr int STATE_VECTORS = {step.state_vectors:d};
  static INLINE real* total_array(const Operands& p) {{ return {total}; }}
}};"""
