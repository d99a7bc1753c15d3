"""Small equivariant models on e3nn, written as the packages write theirs."""

import functools
import itertools

import torch
from e3nn import nn, o3


def channelwise(features, attributes, degree, **options):
    """Every path up to `degree`. Each has an output of its own, and those are sorted."""
    features, attributes = o3.Irreps(features), o3.Irreps(attributes)
    pairs = itertools.product(enumerate(features), enumerate(attributes))
    paths = [(i, j, (a.mul, ir)) for (i, a), (j, b) in pairs for ir in a.ir * b.ir if ir.l <= degree]
    outputs, places, _ = o3.Irreps([output for _, _, output in paths]).sort()
    instructions = [(i, j, place, "uvu", True) for (i, j, _), place in zip(paths, places)]
    options = {"shared_weights": False, "internal_weights": False} | options
    return o3.TensorProduct(features, attributes, outputs, instructions, **options)


def summed(messages, dst, count):
    return messages.new_zeros(count, messages.shape[1]).scatter_add_(0, dst[:, None].expand_as(messages), messages)


class Convolution(torch.nn.Module):
    def __init__(self, features, degree, hidden=5):
        super().__init__()
        self.product = channelwise(features, o3.Irreps.spherical_harmonics(degree), degree)
        self.radial = nn.FullyConnectedNet([3, hidden, self.product.weight_numel], torch.nn.functional.silu)

    def forward(self, x, vectors, src, dst):
        lengths = vectors.norm(dim=1, keepdim=True)
        harmonics = o3.spherical_harmonics(self.product.irreps_in2, vectors, True, "component")
        weights = self.radial((lengths * lengths.new_tensor([1, 2, 3])).sin()) * (-lengths / 4).exp()
        return summed(self.product(x[src], harmonics, weights), dst, len(x))


class Contraction(torch.nn.Module):
    """Has the parameters and the arithmetic of MACE's class of this name, for features up to degree 1."""

    def __init__(self, channels, kinds, output):
        super().__init__()
        irreps = o3.Irreps("0e + 1o")
        for degree in (1, 2, 3):
            letters = "ijk"[:degree]
            basis = o3.ReducedTensorProducts(letters, filter_ir_out=[output], **dict.fromkeys(letters, irreps))
            couplings = basis.change_of_basis.unflatten(0, (-1, o3.Irrep(output).dim)).movedim(0, -1)
            self.register_buffer(f"U_matrix_{degree}", couplings.squeeze(0).contiguous())
        *lower, self.weights_max = (
            torch.nn.Parameter(torch.randn(kinds, u.shape[-1], channels)) for u in self.buffers()
        )
        self.weights = torch.nn.ParameterList(reversed(lower))

    def forward(self, x, elements):
        total = 0
        for degree, weight in zip((3, 2, 1), (self.weights_max, *self.weights)):
            letters, couplings = "ijk"[:degree], getattr(self, f"U_matrix_{degree}")
            power = torch.einsum(",".join(f"nc{letter}" for letter in letters) + f"->nc{letters}", *[x] * degree)
            weights = torch.einsum("ne,epc->npc", elements, weight)
            total = total + torch.einsum(f"...{letters}p,nc{letters},npc->nc...", couplings, power, weights)
        return total.flatten(1)


def derivatives(model, x, pos, src, dst):
    """A convolution's result; the forces and the stress of an energy made of it; and the gradients of their loss."""
    x, pos, strain = x.clone().requires_grad_(), pos.clone().requires_grad_(), pos.new_zeros(3, 3).requires_grad_()
    vectors = pos[src] - pos[dst] + pos.new_tensor([0.3, 0.1, 0.2])
    out = model(x, vectors + vectors @ strain, src, dst)
    energy = (out * torch.arange(out.numel()).view_as(out).cos().to(out) + out.square() / 8).sum()
    forces, stress = torch.autograd.grad(energy, (pos, strain), create_graph=True)
    loss = forces.square().sum() + stress.square().sum()
    return out, forces, stress, *torch.autograd.grad(loss, (x, *model.parameters()))


@functools.cache
def atoms(width, count=7, edges=40):
    """Features, positions, sources and targets. The last atom has no neighbours."""
    generator = torch.Generator().manual_seed(0)
    x, pos = (torch.randn(count, n, generator=generator).double() for n in (width, 3))
    return x, pos, *torch.randint(count - 1, (2, edges), generator=generator)
