"""The message compiler. docs/messages.md says what it does for users.

values, vocabulary, trace      a function of one edge becomes an expression graph (`expr`)
operations, shapes, ...        the table of what a node can be: its C++, its NumPy form and its derivative
rewrites, linear_maps          equal expressions that cost less
schedule, steps                expressions become a plan of operators and library calls
fused, derivatives, chunks     the operator, whose derivatives are plans again
states, cuts, runs, kernel     an operator's program becomes statements over runs of elements
body, emit                     and those become C++
"""

from gnnops._messages.expr import Unsupported
from gnnops._messages.message import define, message

__all__ = ["Unsupported", "define", "message"]
