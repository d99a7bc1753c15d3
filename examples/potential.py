"""Fits a small equivariant potential to Lennard-Jones argon in a periodic cell, and runs dynamics with it.

pip install e3nn
python examples/potential.py
"""

import argparse
import itertools
import json

import torch
from e3nn import nn, o3
from torch import Tensor

import gnnops
from gnnops.adapters.torch import describe, fuse

CUTOFF, NEIGHBOURS = 6.0, 18  # in Å; and about how many atoms lie within it
MASS, TIME_STEP = 39.95, 0.4  # in atomic mass units; and in units of 10.18 fs


class Interaction(torch.nn.Module):
    """Plain e3nn: a gather, a tensor product with weights for each edge, and a sum."""

    def __init__(self, inputs: o3.Irreps, harmonics: o3.Irreps, outputs: o3.Irreps) -> None:
        super().__init__()
        paths, instructions = [], []
        for (i, feature), (j, harmonic) in itertools.product(enumerate(inputs), enumerate(harmonics)):
            for irrep in feature.ir * harmonic.ir:
                if irrep in outputs:
                    instructions.append((i, j, len(paths), "uvu", True))
                    paths.append((feature.mul, irrep))
        self.product = o3.TensorProduct(inputs, harmonics, paths, instructions, shared_weights=False)
        self.radial = nn.FullyConnectedNet([8, 64, self.product.weight_numel], torch.nn.functional.silu)
        self.linear = o3.Linear(self.product.irreps_out, outputs)

    def forward(self, x: Tensor, harmonics: Tensor, basis: Tensor, src: Tensor, dst: Tensor) -> Tensor:
        messages = self.product(x[src], harmonics, self.radial(basis))
        return self.linear(messages.new_zeros(len(x), messages.shape[1]).index_add_(0, dst, messages)) / NEIGHBOURS


class Potential(torch.nn.Module):
    def __init__(self, channels: int, degree: int) -> None:
        super().__init__()
        self.harmonics, scalars = o3.Irreps.spherical_harmonics(degree), o3.Irreps(f"{channels}x0e")
        hidden = o3.Irreps([(channels, irrep) for _, irrep in self.harmonics])
        self.embedding = torch.nn.Parameter(torch.randn(channels))
        self.layers = torch.nn.ModuleList(
            [Interaction(scalars, self.harmonics, hidden), Interaction(hidden, self.harmonics, scalars)]
        )
        self.readout = nn.FullyConnectedNet([channels, 16, 1], torch.nn.functional.silu)

    def forward(self, vectors: Tensor, src: Tensor, dst: Tensor, atoms: int) -> Tensor:
        """The energy, in eV."""
        scaled = vectors.norm(dim=1, keepdim=True) / CUTOFF
        basis = torch.sin(torch.pi * torch.arange(1, 9) * scaled) * (1 - scaled**2) / scaled
        harmonics = o3.spherical_harmonics(self.harmonics, vectors, True, "component")
        x = self.embedding.repeat(atoms, 1)
        for layer in self.layers:
            x = layer(x, harmonics, basis, src, dst)
        return self.readout(x).sum()


def lennard_jones(vectors: Tensor, src: Tensor, dst: Tensor, atoms: int) -> Tensor:
    sixth = (3.4 / vectors.norm(dim=1)) ** 6
    return (2 * 0.0104 * (sixth**2 - sixth)).sum()


def evaluate(energy_of, pos: Tensor, cell: Tensor, training: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The energy, the forces and the stress."""
    graph, shifts = gnnops.radius_graph(pos, CUTOFF, cell=cell)
    src, dst = graph.edge_index
    pos, strain = pos.detach().requires_grad_(), torch.zeros(3, 3, requires_grad=True)
    vectors = pos[src] - pos[dst] + shifts.to(cell) @ cell
    energy = energy_of(vectors + vectors @ strain, src, dst, len(pos))
    slope, virial = torch.autograd.grad(energy, (pos, strain), create_graph=training)
    return energy, -slope, virial / cell.det()


def crystal(cells: int) -> tuple[Tensor, Tensor]:
    """Face-centred cubic argon, with each atom a little out of place."""
    corners = torch.cartesian_prod(*[torch.arange(cells)] * 3)
    sites = corners[:, None] + torch.tensor([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])
    pos = 5.26 * sites.flatten(0, 1)
    return pos + 0.1 * torch.randn_like(pos), 5.26 * cells * torch.eye(3)


def train(model: Potential, steps: int, cells: int) -> list[float]:
    """Each step's error in the forces, as a share of their size."""
    optimizer, errors = torch.optim.Adam(model.parameters(), 1e-2), []
    for _ in range(steps):
        pos, cell = crystal(cells)
        _, forces, stress = evaluate(model, pos, cell, training=True)
        _, true_forces, true_stress = evaluate(lennard_jones, pos, cell)
        error = (forces - true_forces).norm() / true_forces.norm()
        optimizer.zero_grad()
        (error**2 + 1e3 * (stress - true_stress).square().sum()).backward()
        optimizer.step()
        errors.append(error.item())
    return errors


def simulate(model: Potential, steps: int, cells: int) -> list[tuple[float, float]]:
    """Velocity Verlet, from rest. Gives the potential and the kinetic energy after each step."""
    pos, cell = crystal(cells)
    velocities, forces, energies = torch.zeros_like(pos), evaluate(model, pos, cell)[1], []
    for _ in range(steps):
        velocities += TIME_STEP / 2 * forces / MASS
        pos += TIME_STEP * velocities
        energy, forces, _ = evaluate(model, pos, cell)
        velocities += TIME_STEP / 2 * forces / MASS
        energies.append((energy.item(), MASS / 2 * velocities.square().sum().item()))
    return energies


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"channels": 32, "degree": 2, "cells": 2, "steps": 200, "dynamics": 50}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)

    model = fuse(Potential(options.channels, options.degree))
    print(describe(evaluate, model, *crystal(options.cells)))
    errors = train(model, options.steps, options.cells)
    energies = simulate(model, options.dynamics, options.cells)
    totals = [potential + kinetic for potential, kinetic in energies]
    summary = {"first_force_error": errors[0], "last_force_error": errors[-1]}
    print(json.dumps(summary | {"kinetic_energy": energies[-1][1], "energy_drift": max(totals) - min(totals)}))


if __name__ == "__main__":
    main()
