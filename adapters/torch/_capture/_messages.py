"""Turns the steps of an expression into a message function, once for each kind of expression."""

import functools
from typing import Any

from gnnops import messages as M
from gnnops._messages import define

from ._functions import FUNCTIONS


@functools.lru_cache(1024)
def message_of(steps: tuple[Any, ...], results: tuple[int, ...], roles: tuple[Any, ...], how: str | None) -> Any:
    """`steps` holds each node's operation, operands' places, shape and options. A role that is a number is a lookup."""

    def captured(*inputs: Any) -> tuple[Any, ...]:
        values: list[Any] = []
        for op, args, shape, options in steps:
            values.append(inputs[options[0]] if op == "input" else _step(op, [values[i] for i in args], shape, options))
        return tuple(M.reduce(values[i], how) if how else values[i] for i in results)

    return define(captured, [getattr(M, role) if isinstance(role, str) else M.Lookup(role) for role in roles])


def _step(op: str, args: list[Any], shape: tuple[int, ...], options: tuple[Any, ...]) -> Any:
    match op:
        case "reshape":
            return args[0].reshape(shape)
        case "slice":
            axis, start = options
            return args[0][(*[slice(None)] * axis, slice(start, start + shape[axis]))]
        case "concat":
            return M.concat(args, axis=options[0])
        case "sum":
            return args[0].sum(axis=options[0], keepdims=True)
        case "linear":
            return args[0] @ args[1] + args[2] if len(args) == 3 else args[0] @ args[1]
    return FUNCTIONS[op].in_message(*args, *options)
