"""`gnnops.message`: traces a function of one edge into an expression for the compiler. See docs/messages.md."""

from gnnops._compiler.expr.nodes import Unsupported
from gnnops._messages.message import define, message

__all__ = ["Unsupported", "define", "message"]
