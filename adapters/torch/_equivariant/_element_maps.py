"""A tensor product of the nodes' features with a few scalars, which is a linear map for each chemical element.

e3nn forms a matrix for each node. With few elements, it is faster to multiply all nodes by all the matrices at once.
Both ways add the same products of three factors.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _modes


def suits(module: Any, x: Any, y: Any, weight: Any) -> bool:
    """Whether `module` is such a product, and `mapped` stores at most half as much for it as e3nn does."""
    instructions = module.instructions
    if not all(each.connection_mode == "uvw" and module.irreps_in2[each.i_in2].ir.l == 0 for each in instructions):
        return False
    if weight is not None or not module.internal_weights or not _modes.is_direct((x, y)):
        return False
    if x.shape[1:] != (module.irreps_in1.dim,) or y.shape != (len(x), module.irreps_in2.dim):
        return False
    ours = sum(math.prod(each.path_shape[:2]) * module.irreps_in1[each.i_in1].ir.dim for each in instructions)
    theirs = sum(each.path_shape[0] * each.path_shape[2] for each in instructions)
    is_plain = x.dtype == y.dtype == module.weight.dtype and not torch.is_autocast_enabled(x.device.type)
    return is_plain and 0 < 2 * ours <= theirs


def mapped(module: Any, x: Tensor, y: Tensor) -> Tensor:
    features, scalars = (
        x.split([each.dim for each in module.irreps_in1], 1),
        y.split([each.dim for each in module.irreps_in2], 1),
    )
    weights = module.weight.split([math.prod(each.path_shape) for each in module.instructions])
    outputs: list[list[Tensor]] = [[] for _ in module.irreps_out]
    for each, weight in zip(module.instructions, weights):
        (inputs, kinds, channels), size = each.path_shape, module.irreps_in1[each.i_in1].ir.dim
        rows = features[each.i_in1].reshape(len(x), inputs, size).mT.contiguous()
        spread = rows[:, :, None] * (scalars[each.i_in2] * (each.path_weight / math.sqrt(size)))[:, None, :, None]
        matrix = weight.view(inputs, kinds, channels).transpose(0, 1).flatten(0, 1)
        outputs[each.i_out].append((spread.flatten(2) @ matrix).mT.flatten(1))
    sizes = (each.dim for each in module.irreps_out)
    return torch.cat(
        [sum(parts[1:], parts[0]) if parts else x.new_zeros(len(x), n) for parts, n in zip(outputs, sizes)], 1
    )
