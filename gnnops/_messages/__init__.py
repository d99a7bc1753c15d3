"""The message compiler. docs/messages.md says what it does for users.

- `values`, `vocabulary`, `trace`: a function of one edge becomes an expression graph (`expr`).
- `operations`, `shapes`, `reductions`, `leaves`, `products`: what a node can be, with its NumPy form and derivative.
- `rewrites`, `linear_maps`: equal expressions that cost less.
- `schedule`, `steps`: expressions become a plan of operators and library calls.
- `program`, `program_operator`, `derivatives`, `slopes`: the operator, whose derivatives are plans again.
- `fused`, `chunks`: it runs as one kernel, or in chunks of edges.
- `states`, `cuts`, `runs`, `kernel`: a kernel's program becomes statements over runs of elements.
- `body`, `matrices`, `emit`, `tuning`: and those become C++.
"""

from gnnops._messages.expr import Unsupported
from gnnops._messages.message import define, message

__all__ = ["Unsupported", "define", "message"]
