"""Models after well-known ones, at their usual widths, in the plain PyTorch that research code is written in.

Each takes a dict of tensors and gives its loss.
"""

import itertools
import math

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.nn import functional

Inputs = dict[str, Tensor]
WIDTH, RADIAL = 128, 20


def mlp(activation: type[nn.Module], *widths: int) -> nn.Sequential:
    layers = [part for sizes in itertools.pairwise(widths) for part in (nn.Linear(*sizes), activation())]
    return nn.Sequential(*layers[:-1])


def copies(count: int, activation: type[nn.Module], *widths: int) -> nn.ModuleList:
    return nn.ModuleList(mlp(activation, *widths) for _ in range(count))


def summed(messages: Tensor, dst: Tensor, like: Tensor) -> Tensor:
    return messages.new_zeros(len(like), *messages.shape[1:]).index_add(0, dst, messages)


class Simulator(nn.Module):
    """GNS (Sanchez-Gonzalez and others, 2020): ten steps, each with a normalised MLP on the edges and on the nodes."""

    def __init__(self) -> None:
        super().__init__()

        def network(inputs: int) -> nn.Module:
            return mlp(nn.ReLU, inputs, WIDTH, WIDTH, WIDTH).append(nn.LayerNorm(WIDTH))

        self.node_encoder, self.edge_encoder, self.head = network(30), network(2), mlp(nn.ReLU, WIDTH, WIDTH, WIDTH, 2)
        self.on_edges = nn.ModuleList(network(3 * WIDTH) for _ in range(10))
        self.on_nodes = nn.ModuleList(network(2 * WIDTH) for _ in range(10))

    def forward(self, inputs: Inputs) -> Tensor:
        (src, dst), pos = inputs["edge_index"], inputs["pos"]
        x, e = self.node_encoder(inputs["x"]), self.edge_encoder(pos[src] - pos[dst])
        for on_edges, on_nodes in zip(self.on_edges, self.on_nodes):
            messages = on_edges(torch.cat([x[dst], x[src], e], -1))
            x, e = x + on_nodes(torch.cat([summed(messages, dst, x), x], -1)), e + messages
        return self.head(x).square().mean()


class Egnn(nn.Module):
    """EGNN (Satorras and others, 2021): seven layers with gated messages, which also move the atoms."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.on_nodes = nn.Embedding(10, WIDTH), copies(7, nn.SiLU, 2 * WIDTH, WIDTH, WIDTH)
        self.on_edges = copies(7, nn.SiLU, 2 * WIDTH + 1, WIDTH, WIDTH)
        self.gates, self.pulls = copies(7, nn.SiLU, WIDTH, 1), copies(7, nn.SiLU, WIDTH, WIDTH, 1)

    def forward(self, inputs: Inputs) -> Tensor:
        (src, dst), pos, x = inputs["edge_index"], inputs["pos"], self.embedding(inputs["kind"])
        for on_edges, gate, pull, on_nodes in zip(self.on_edges, self.gates, self.pulls, self.on_nodes):
            offset = pos[dst] - pos[src]
            messages = functional.silu(on_edges(torch.cat([x[dst], x[src], offset.square().sum(1, True)], 1)))
            messages = messages * gate(messages).sigmoid()
            pos = pos + summed(offset * pull(messages), dst, pos) / 20
            x = x + on_nodes(torch.cat([x, summed(messages, dst, x)], 1))
        return x.square().mean() + pos.square().mean()


class GatedGcn(nn.Module):
    """GatedGCN (Bresson and Laurent, 2017): four layers of 96, with features and batch normalisation on the edges."""

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.ModuleList(copies(5, nn.ReLU, 96, 96) for _ in range(4))
        self.node_norms, self.edge_norms = (nn.ModuleList(nn.BatchNorm1d(96) for _ in range(4)) for _ in range(2))

    def forward(self, inputs: Inputs) -> Tensor:
        (src, dst), x, e = inputs["edge_index"], inputs["x"], inputs["e"]
        for maps, node_norm, edge_norm in zip(self.maps, self.node_norms, self.edge_norms):
            own, value, of_edge, of_target, of_source = maps.children()
            scores = of_target(x)[dst] + of_source(x)[src] + of_edge(e)
            gates = scores.sigmoid()
            mean = summed(gates * value(x)[src], dst, x) / (summed(gates, dst, x) + 1e-6)
            x, e = x + node_norm(own(x) + mean).relu(), e + edge_norm(scores).relu()
        return x.square().mean()


class ProteinLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_nodes, self.to_edges = copies(2, nn.GELU, 3 * WIDTH, WIDTH, WIDTH, WIDTH)
        self.on_nodes, self.dropout = mlp(nn.GELU, WIDTH, 4 * WIDTH, WIDTH), nn.Dropout(0.1)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))

    def forward(self, x: Tensor, e: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        def joined(x: Tensor) -> Tensor:
            others = x.gather(1, neighbours.flatten(1)[..., None].expand(-1, -1, WIDTH)).view(e.shape)
            return torch.cat([x[:, :, None].expand_as(e), e, others], -1)

        x = self.norms[0](x + self.dropout(self.to_nodes(joined(x)).sum(2) / 30))
        x = self.norms[1](x + self.dropout(self.on_nodes(x)))
        return x, self.norms[2](e + self.dropout(self.to_edges(joined(x))))


class Protein(nn.Module):
    """ProteinMPNN's encoder (Dauparas and others, 2022): dense lists of neighbours, and a checkpoint for each layer."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.layers = nn.Linear(416, WIDTH), nn.ModuleList(ProteinLayer() for _ in range(3))

    def forward(self, inputs: Inputs) -> Tensor:
        e = self.encoder(inputs["e"])
        x = e.new_zeros(*e.shape[:2], WIDTH)
        for layer in self.layers:
            x, e = torch.utils.checkpoint.checkpoint(layer, x, e, inputs["neighbours"], use_reentrant=True)
        return x[..., 0].square().mean() + e[..., 0].square().mean()


class Potential(nn.Module):
    """Trains on the energy and on its gradient, the forces."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(10, WIDTH), mlp(nn.SiLU, WIDTH, WIDTH // 2, 1)

    def interact(self, x: Tensor, edge_index: Tensor, basis: Tensor, fading: Tensor, direction: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Inputs) -> Tensor:
        edge_index, pos = inputs["edge_index"], inputs["pos"].requires_grad_()
        offset = pos[edge_index[0]] - pos[edge_index[1]]
        length = offset.norm(dim=1, keepdim=True)
        basis = torch.exp(-8 * (length - torch.linspace(0, 5, RADIAL).to(length)) ** 2)
        fading = (torch.cos(length * math.pi / 5) + 1) / 2 * (length < 5)
        x = self.interact(self.embedding(inputs["kind"]), edge_index, basis, fading, offset / length)
        energies = self.head(x)
        (forces,) = torch.autograd.grad(-energies.sum(), pos, create_graph=True)
        return energies.square().mean() + forces.square().mean()


class SchNet(Potential):
    """SchNet (Schütt and others, 2017): six continuous filters."""

    def __init__(self) -> None:
        super().__init__()
        self.filters, self.before = copies(6, nn.Softplus, RADIAL, WIDTH, WIDTH), copies(6, nn.SiLU, WIDTH, WIDTH)
        self.after = copies(6, nn.Softplus, WIDTH, WIDTH, WIDTH)

    def interact(self, x: Tensor, edge_index: Tensor, basis: Tensor, fading: Tensor, direction: Tensor) -> Tensor:
        for network, before, after in zip(self.filters, self.before, self.after):
            x = x + after(summed(before(x)[edge_index[0]] * (network(basis) * fading), edge_index[1], x))
        return x


class Nequip(Potential):
    """NequIP (Batzner and others, 2022), on e3nn: three tensor products up to degree 2, without gates."""

    def __init__(self) -> None:
        super().__init__()
        try:
            from e3nn import nn as equivariant
            from e3nn import o3
        except ImportError:
            raise NotImplementedError("e3nn is not installed") from None
        degrees, scalars = o3.Irreps.spherical_harmonics(2), o3.Irreps(f"{WIDTH}x0e")
        hidden = o3.Irreps([(WIDTH // 2, irrep) for _, irrep in degrees])
        self.harmonics, self.layers = o3.SphericalHarmonics(degrees, False, "component"), nn.ModuleList()
        for inputs, outputs in itertools.pairwise([scalars, hidden, hidden, scalars]):
            pairs = itertools.product(enumerate(inputs), enumerate(degrees))
            paths = [(i, j, (a.mul, ir)) for (i, a), (j, b) in pairs for ir in a.ir * b.ir if ir in outputs]
            instructions = [(i, j, k, "uvu", True) for k, (i, j, _) in enumerate(paths)]
            product = o3.TensorProduct(inputs, degrees, [path[2] for path in paths], instructions, shared_weights=False)
            radial = equivariant.FullyConnectedNet([RADIAL, 64, 64, product.weight_numel], functional.silu)
            self.layers.append(nn.Sequential(radial, product, o3.Linear(product.irreps_out, outputs)))

    def interact(self, x: Tensor, edge_index: Tensor, basis: Tensor, fading: Tensor, direction: Tensor) -> Tensor:
        harmonics = self.harmonics(direction)
        for layer in self.layers:
            radial, product, linear = layer.children()
            x = linear(summed(product(x[edge_index[0]], harmonics, radial(basis) * fading), edge_index[1], x))
        return x


class Painn(Potential):
    """PaiNN (Schütt and others, 2021): three layers with a vector for each feature."""

    def __init__(self) -> None:
        super().__init__()
        self.filters, self.before = nn.Linear(RADIAL, 9 * WIDTH), copies(3, nn.SiLU, WIDTH, WIDTH, 3 * WIDTH)
        self.mixers = nn.ModuleList(nn.Linear(WIDTH, 2 * WIDTH, bias=False) for _ in range(3))
        self.after = copies(3, nn.SiLU, 2 * WIDTH, WIDTH, 3 * WIDTH)

    def interact(self, x: Tensor, edge_index: Tensor, basis: Tensor, fading: Tensor, direction: Tensor) -> Tensor:
        (src, dst), vectors = edge_index, x.new_zeros(len(x), 3, WIDTH)
        filters = (self.filters(basis) * fading).chunk(3, 1)
        for weights, before, mixer, after in zip(filters, self.before, self.mixers, self.after):
            scalar, along_edge, along_vector = (before(x)[src] * weights)[:, None].chunk(3, 2)
            x = x + summed(scalar, dst, x)[:, 0]
            vectors = vectors + summed(along_edge * direction[..., None] + along_vector * vectors[src], dst, x)
            u, v = mixer(vectors).chunk(2, 2)
            shift, of_vectors, of_product = after(torch.cat([x, (u.square().sum(1) + 1e-8).sqrt()], 1)).chunk(3, 1)
            x, vectors = x + shift + of_product * (u * v).sum(1), vectors + of_vectors[:, None] * v
        return x


class LightGcn(nn.Module):
    """LightGCN (He and others, 2020): three products with a fixed sparse matrix, and a ranking loss."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(nodes, 64) / 10)

    def forward(self, inputs: Inputs) -> Tensor:
        hops: list[Tensor] = [self.embedding]
        for _ in range(3):
            hops.append(torch.sparse.mm(inputs["matrix"], hops[-1]))
        user, liked, other = map(torch.stack(hops, 1).mean(1).__getitem__, inputs["triples"])
        return functional.softplus((user * other).sum(1) - (user * liked).sum(1)).mean()


class Reasoner(nn.Module):
    """ULTRA's entity model (Galkin and others, 2024): six layers on a batch of queries, with typed edges."""

    def __init__(self) -> None:
        super().__init__()
        self.of_relations, self.norm = copies(6, nn.ReLU, 64, 64, 64), nn.LayerNorm(64)
        self.on_nodes = copies(6, nn.ReLU, 128, 64)

    def forward(self, inputs: Inputs) -> Tensor:
        (src, dst), boundary = inputs["edge_index"], inputs["boundary"]
        x, targets = boundary, torch.cat([dst, torch.arange(boundary.shape[1], device=dst.device)])
        for of_relations, on_nodes in zip(self.of_relations, self.on_nodes):
            messages = x.index_select(1, src) * of_relations(inputs["relations"]).index_select(1, inputs["kind"])
            total = torch.zeros_like(x).index_add(1, targets, torch.cat([messages, boundary], 1))
            x = x + self.norm(on_nodes(torch.cat([x, total], -1))).relu()
        return x[:, :257].square().mean()
