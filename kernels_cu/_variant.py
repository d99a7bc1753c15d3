"""One frozen value for each thing that gets compiled. Graph sizes are never part of it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gnnops._dtypes import accumulator

if TYPE_CHECKING:
    from gnnops._operators.base import Operator, Signature

FOLDER = Path(__file__).parent


class Variant(NamedTuple):
    name: str
    files: tuple[Path, ...]
    #: Only numbers and this package's own identifiers: no text of a user's reaches a source.
    defines: tuple[tuple[str, Any], ...] = ()
    #: Lines that instantiate the templates.
    entries: tuple[str, ...] = ()
    #: System headers. They come first, since they use short names of their own.
    headers: tuple[str, ...] = ()

    def source(self) -> str:
        """The files are pasted in, not included, so that every cache key covers their contents."""
        lines = [f"#include <{header}>" for header in self.headers]
        lines += [f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in self.defines]
        lines += [f'#line 1 "{path.name}"\n{_read(path)}' for path in self.files]
        return "\n".join([*lines, *self.entries, ""])


@functools.cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


class Problem(NamedTuple):
    """What both compiled back ends need to know of an operator and its operands."""

    kernel: str
    dtype: str
    heads: int
    key_width: int
    value_width: int
    #: Whether a head's features can be handled apart, because nothing sums across them.
    divisible: bool
    present: frozenset[str]
    defines: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, op: Operator, signature: Signature) -> Problem:
        dtype, heads, key_width, value_width = op.widths(signature)
        operands: dict[str, Any] = {
            **dict(zip(op.inputs, signature)),
            **dict(zip(op.outputs, op.results(signature))),
        }
        present = frozenset(name for name, entry in operands.items() if entry)
        divisible = op.kernel in ("reduce", "softmax", "edge_map") and getattr(op, "form", "") != "dot"
        if divisible and not present & {"weight", "self_weight"}:
            heads, key_width, value_width = 1, heads * key_width, heads * value_width
        defines = {
            "REAL": "double" if accumulator(dtype) == "float64" else "float",
            "HEADS": heads,
            "KEY_WIDTH": key_width,
            "VALUE_WIDTH": value_width,
            "DIVISIBLE": divisible,
            "SEEDS": operands["seed"][0][0] if "seed" in present else 1,
            "OPERANDS": f"{op.kernel.upper()}_OPERANDS",
            **op.options(),
            **{f"HAS_{name.upper()}": name in present for name in operands},
        }
        return cls(op.kernel, dtype, heads, key_width, value_width, divisible, present, tuple(defines.items()))

    @property
    def name(self) -> str:
        return f"{self.kernel}-{self.dtype}-{self.heads}x{self.value_width}"

    def files(self, vocabulary: Path, traversal: Path) -> tuple[Path, ...]:
        own = ("scores", self.kernel) if self.kernel.startswith("attention") else (self.kernel,)
        shared = FOLDER / "operands.h", vocabulary, FOLDER / "shared.h"
        return *shared, *(FOLDER / "operators" / f"{name}.h" for name in own), traversal


def struct_name(name: str) -> str:
    """The C++ template behind a pass."""
    return name.title().replace("_", "")
