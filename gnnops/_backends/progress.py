"""A line on the terminal while kernels compile, so that a slow first step does not look like a hang."""

import contextlib
import itertools
from collections.abc import Iterator

_numbers = itertools.count(1)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Shows nothing unless standard error is a terminal, and leaves nothing behind."""
    from tqdm import tqdm  # which takes a while to import, and a warm start never needs

    line = f"gnnops: compiling kernel {next(_numbers)}; later runs find it on disk"
    with tqdm(bar_format=line, leave=False, disable=None):
        yield
