"""One frozen value for each thing that gets compiled. Graph sizes are never part of it."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple


class Variant(NamedTuple):
    name: str
    #: Files, and generated source.
    parts: tuple[Path | str, ...]
    #: Only numbers and this package's own identifiers: no text of a user's reaches a source.
    defines: tuple[tuple[str, int | str], ...] = ()
    #: System headers. They come first, since they use short names of their own.
    headers: tuple[str, ...] = ()

    def source(self) -> str:
        """The files are pasted in, not included, so that every cache key covers their contents."""
        lines = [f"#include <{header}>" for header in self.headers]
        lines += [f"#define {name} {value if isinstance(value, str) else int(value)}" for name, value in self.defines]
        lines += [_pasted(part) if isinstance(part, Path) else f'#line 1 "generated"\n{part}' for part in self.parts]
        return "\n".join([*lines, ""])


@functools.cache
def _pasted(path: Path) -> str:
    return f'#line 1 "{path.name}"\n{path.read_text(encoding="utf-8")}'
