"""The rule for `einsum`, within each edge or summed along a dense list's neighbours."""

import functools
import string
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._compiler.expr import axes
from gnnops._compiler.expr.nodes import walk
from gnnops._operators.declarations import EDGE

from .. import _terms
from .._frame import Frame
from .._lazy import Lazy, computed, is_pending
from .._rules import Declined, require, rule
from .._terms import Term
from . import _scatters
from ._arithmetic import derived, like_result, operand, ordinary, rows_written_out

#: A sum within an edge that leaves no more than this is a score for each head. It is computed at once, since a
#: softmax would otherwise compute it three times.
MOST_SCORES = 16
#: The most products that a kernel forms for one edge. The array library is faster at more.
_LARGEST_OUTER_PRODUCT = 4096


@rule("einsum")
def einsum(func: Any, equation: Any, *operands: Any) -> Tensor:
    operands = tuple(operands[0]) if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    require(isinstance(equation, str) and all(isinstance(x, Tensor) for x in operands))
    require(any(map(is_pending, operands)))
    inputs, output = _subscripts(equation, operands)
    require(len(inputs) > 1 or len(output) < len(inputs[0]))  # otherwise PyTorch gives a view
    lead, letters = next((x, letters) for x, letters in zip(operands, inputs) if is_pending(x))
    edges = letters[lead.frame.axis : lead.frame.axes.stop]
    # Under autocast the result's type follows from which of PyTorch's steps are matrix products.
    require(not torch.is_autocast_enabled(lead.device.type) or (len(operands) < 3 and edges in output))
    arranged = [_with_edges_together(x, letters, edges) for x, letters in zip(operands, inputs)]
    if edges in output:
        product = _for_each_edge(arranged, output, edges, lead)
        size = product.term.expr.size
        return computed(product, "") if size <= min(MOST_SCORES, lead.term.expr.size // 4) else product

    # The result has the edges' axes apart, or lacks one of them.
    summed = [letter for letter in edges if letter not in output]
    require(len(edges) > 1 and len(summed) <= 1)
    # PyTorch would multiply by an operand that lacks the summed axis only after the sum.
    require(
        all(letter in own and x.shape[own.index(letter)] != 1 for letter in summed for x, own in zip(operands, inputs))
    )
    letters = edges + _without(edges, output)
    product = _for_each_edge(arranged, letters, edges, lead)
    if summed:
        require(product.dtype not in _terms.ROUNDINGS)  # PyTorch would not round each term
        result = _scatters.along_neighbours(product, edges.index(summed[0]), False, "sum")
    else:
        require(product.term.expr.size <= MOST_SCORES)
        result = computed(product, "")
    return result.permute([_without(summed, letters).index(letter) for letter in output]).contiguous()


def _subscripts(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """The subscripts of the operands and of the result. Unused letters take the place of an ellipsis."""
    try:
        inputs, output = axes.subscripts_of(equation, [x.ndim for x in operands])
    except ValueError:
        raise Declined from None
    spare = dict(zip(map(ord, string.digits), _without(equation, string.ascii_letters)))
    return [letters.translate(spare) for letters in inputs], output.translate(spare)


def _without(unwanted: Sequence[str], letters: str) -> str:
    return "".join(letter for letter in letters if letter not in unwanted)


def _with_edges_together(x: Tensor, letters: str, edges: str) -> tuple[Tensor, str]:
    """A view of `x` and its letters. If it has one of the edges' axes, the view has them all, side by side."""
    if edges in letters or set(edges).isdisjoint(letters):
        return x, letters
    wanted = edges + _without(edges, letters)
    moved = ordinary(x).permute([letters.index(letter) for letter in wanted if letter in letters])
    return moved[tuple(slice(None) if letter in letters else None for letter in edges)], wanted


def _for_each_edge(operands: Sequence[tuple[Tensor, str]], output: str, edges: str, lead: Lazy) -> Lazy:
    def term_of(x: Tensor, letters: str) -> tuple[Term, Tensor]:
        if edges not in letters:
            return _terms.shared(ordinary(x).clone()), x
        return operand(x, Frame(letters.index(edges), lead.frame.edges), x.ndim, lead.device)

    terms, likes = zip(*(term_of(*pair) for pair in operands))
    inputs = [letters for _, letters in operands]
    dtype = like_result(torch.einsum, f"{','.join(inputs)}->{output}", *likes).dtype
    require(dtype.is_floating_point and all(term.is_double() == (dtype is torch.float64) for term in terms))
    build = functools.partial(axes.einsum, [_without(edges, letters) for letters in inputs], _without(edges, output))
    product = _terms.combined(build, *terms)
    made = walk([product.expr], lambda node: all(node is not term.expr for term in terms))
    require(max(node.size for node in made if node.rows == EDGE) <= _LARGEST_OUTER_PRODUCT)
    length = 2 * max(rows_written_out(node.shape) for node in made if node.rows == EDGE)
    term = _terms.rounded(product._replace(length=product.length + length), dtype)
    lazies: list[Any] = [x for x, _ in operands if is_pending(x)]
    return derived(term, dtype, Frame(output.index(edges), lead.frame.edges), *lazies)
