"""Functions along the axes of one edge's value, which all front ends share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.contractions import Entry, contraction
from gnnops._compiler.expr.leaves import constant
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.products import is_view, matmul
from gnnops._operators.declarations import ONE


def mean(x: Expr, axes: Sequence[int]) -> Expr:
    """The axes stay, with a length of 1."""
    return ops.div(shapes.sum_over(x, axes), math.prod(x.shape[axis] for axis in axes))


def layer_norm(x: Expr, weight: Expr | None = None, bias: Expr | None = None, eps: Expr | float = 1e-5) -> Expr:
    """Along the last axis. Centring twice removes the first mean's rounding error, so equal values give exactly 0."""
    last = [len(x.shape) - 1]
    shifted = ops.sub(x, ops.stop_gradient(mean(x, last)))
    centred = ops.sub(shifted, mean(shifted, last))
    y = ops.mul(centred, ops.rsqrt(ops.add(mean(ops.mul(centred, centred), last), eps)))
    y = ops.mul(y, weight) if weight else y
    return ops.add(y, bias) if bias else y


def _shifted(x: Expr, axis: int) -> Expr:
    return ops.sub(x, shapes.LARGEST.build([x], (axis,)) if x.shape[axis] > 1 else ops.stop_gradient(x))


def softmax(x: Expr, axis: int) -> Expr:
    """Where one element has all the weight, the gradient's two terms cancel exactly."""
    weights = ops.exp(_shifted(x, axis))
    return ops.sealed(ops.mul(weights, ops.div(1, shapes.sum_over(weights, [axis]))))


def log_softmax(x: Expr, axis: int) -> Expr:
    shifted = _shifted(x, axis)
    return ops.sub(shifted, ops.log(shapes.sum_over(ops.exp(shifted), [axis])))


def cross(a: Expr, b: Expr, axis: int) -> Expr:
    """`a` and `b` have equally many axes."""
    if (a.shape[axis], b.shape[axis]) != (3, 3):
        raise ValueError(f"the shapes {a.shape} and {b.shape} have no cross product; expected 3 along axis {axis}")

    def term(i: int, j: int) -> Expr:
        return ops.mul(shapes.part(a, axis, i, 1, 1), shapes.part(b, axis, j, 1, 1))

    return shapes.concat([ops.sub(term(i, j), term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def subscripts_of(equation: str, axis_counts: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand of an einsum, and of its result. An ellipsis becomes digits."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != len(axis_counts) or not (left + output).replace("...", "").replace(",", "a").isalpha():
        raise ValueError(
            f"subscripts is {equation!r}; expected letters for {len(axis_counts)} operands, as in 'ij,j->i'"
        )
    hidden = [max(count - len(letters) + 3, 0) * ("..." in letters) for letters, count in zip(inputs, axis_counts)]
    digits = "9876543210"[10 - max(hidden) :]
    inputs = [letters.replace("...", digits[len(digits) - count :]) for letters, count in zip(inputs, hidden)]
    once = "".join(sorted(letter for letter in set(left) if letter.isalpha() and left.count(letter) == 1))
    output = output.replace("...", digits) if arrow else digits + once
    for letters, count in zip([*inputs, output], [*axis_counts, len(output)]):
        if not len(letters) == len(set(letters)) == count or not set(letters) <= set("".join(inputs)):
            raise ValueError(f"subscripts is {equation!r}; expected a different letter for each axis of each operand")
    return inputs, output


def sparse_einsum(inputs: Sequence[str], output: str, table: Any, *operands: Expr) -> Expr:
    """An einsum whose first operand is a NumPy array. Its letters number components, and the others channels."""
    own, sizes = inputs[0], dict(zip(inputs[0], table.shape))
    for letter, size in (pair for letters, x in zip(inputs[1:], operands) for pair in zip(letters, x.shape)):
        if letter in own and size != sizes[letter]:
            raise ValueError(f"the axis {letter} has {size} elements; expected {sizes[letter]}, as in the constant")
        sizes[letter] = size if size != 1 else sizes.get(letter, 1)
    # An operand with new letters and none of the constant's, such as a matrix, is applied afterwards.
    reached = set(own).union(*(letters for letters in inputs[1:] if set(letters) & set(own)))
    inside = [(letters, x) for letters, x in zip(inputs[1:], operands) if set(letters) <= reached]
    later = [(letters, x) for letters, x in zip(inputs[1:], operands) if not set(letters) <= reached]
    channels = "".join(sorted(reached - set(own), key=lambda letter: (sizes[letter], letter)))
    kept = "".join(letter for letter in dict.fromkeys(output + "".join(dict(later))) if letter in own)
    places = dict(zip(own, np.argwhere(table).T))

    def numbered(letters: str) -> list[int]:
        """Each entry's component, with the constant's axes among `letters` flattened."""
        flat = np.zeros(np.count_nonzero(table), int)
        for letter in filter(own.__contains__, letters):
            flat = flat * sizes[letter] + places[letter]
        return flat.tolist()

    def as_argument(letters: str, x: Expr) -> Expr:
        first = "".join(filter(own.__contains__, letters))
        x = _aligned(x, letters, first + channels)
        return shapes.reshape(x, (math.prod(x.shape[: len(first)]), *x.shape[len(first) :]))

    inside = inside or [("", constant(1))]
    factors = zip(*(numbered(letters) for letters, _ in inside))
    entries = map(Entry, numbered(kept), factors, table[table != 0].tolist())
    shape = [sizes[letter] for letter in kept]
    y = contraction(math.prod(shape), entries, [as_argument(*pair) for pair in inside])
    y = shapes.reshape(y, (*shape, *y.shape[1:]))
    return einsum([kept + channels, *(letters for letters, _ in later)], output, y, *(x for _, x in later))


def einsum(inputs: Sequence[str], output: str, *operands: Expr) -> Expr:
    """Takes the operands from left to right, and sums over each letter as soon as no later one has it."""
    x, letters = operands[0], inputs[0]
    for at, (y, theirs) in enumerate(zip(operands[1:], inputs[1:]), 2):
        needed = set(output).union(*inputs[at:])
        summed = [letter for letter in letters if letter in theirs and letter not in needed]
        is_matrix = y.rows == ONE and is_view(y) and len(theirs) == 2 and set(letters) & set(theirs) == set(summed)
        if is_matrix and len(summed) == 1 and x.shape[letters.index(summed[0])] == y.shape[theirs.index(summed[0])]:
            rest, new = letters.replace(summed[0], ""), theirs.replace(summed[0], "")
            x = matmul(_aligned(x, letters, rest + summed[0]), _aligned(y, theirs, summed[0] + new))
            letters = rest + new
        else:
            both = "".join(dict.fromkeys(letters + theirs))
            product = ops.mul(_aligned(x, letters, both), _aligned(y, theirs, both))
            letters = "".join(letter for letter in both if letter in needed)
            x = _aligned(product, both, letters)
    return _aligned(x, letters, output)


def _aligned(x: Expr, letters: str, wanted: str) -> Expr:
    """`x` with the axes in `wanted`: summed over its other ones, and of length 1 along those that it lacks."""
    x = shapes.sum_over(x, [axis for axis, letter in enumerate(letters) if letter not in wanted])
    order = sorted(range(len(letters)), key=lambda axis: wanted.find(letters[axis]))
    sizes = dict(zip(letters, x.shape))
    return shapes.reshape(shapes.transpose(x, order), [sizes.get(letter, 1) for letter in wanted])
