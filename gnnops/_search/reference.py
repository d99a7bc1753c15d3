"""The search by brute force in NumPy, for the `reference` back end."""

from __future__ import annotations

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._search.request import FLATNESS, Failure, Inputs, Request, check_total


def run(request: Request, inputs: Inputs) -> list[Array]:
    pos = _points(inputs.pos, request.cosine, Failure.BAD_POINT)
    batch = np.zeros(len(pos), int) if inputs.batch is None else inputs.batch
    if request.kind == "farthest":
        order = np.argsort(batch, kind="stable")
        chosen = [_farthest(pos, order[begin:end], start, count) for begin, end, start, _, count in inputs.samples]
        return [np.array([row for rows in chosen for row in rows], np.int32)]
    query, query_batch = pos, batch
    if inputs.query is not None:
        query = _points(inputs.query, request.cosine, Failure.BAD_QUERY)
        query_batch = np.zeros(len(query), int) if inputs.query_batch is None else inputs.query_batch
    cells = _cells(request, inputs)
    rows = [np.empty((0, 5), int)]  # of a source, three shifts and a target
    for target, group in enumerate(query_batch):
        own = target if inputs.query is None and not request.loop else -1
        cell = cells[group if len(cells) > 1 else 0]
        found = _row(request, pos, np.flatnonzero(batch == group), query[target], own, cell)
        rows.append(np.column_stack([found, np.full(len(found), target)]))
    listed = np.concatenate(rows)
    check_total(request, len(listed))
    listed = np.concatenate([listed, np.tile([-1, 0, 0, 0, -1], ((request.capacity or len(listed)) - len(listed), 1))])
    results = [listed[:, ::4].T, listed[:, 1:4]][: 1 + (inputs.cell is not None)]
    return [np.ascontiguousarray(x, np.int32) for x in results]


def _squares(vectors: Array) -> Array:
    """Summed in the kernels' order."""
    return np.cumsum(vectors * vectors, -1)[..., -1]


def _points(given: Array, cosine: bool, failure: Failure) -> Array:
    points = given.astype(np.float64)
    if not (np.abs(points) < 1e150).all():
        raise ValueError(failure.value)
    length = np.sqrt(_squares(points))[:, None]
    return np.column_stack([points / np.where(length, length, 1), length == 0]) if cosine else points


def _cells(request: Request, inputs: Inputs) -> Array:
    """With a row of zeros for each axis that is not periodic."""
    if inputs.cell is None:
        return np.zeros((1, 3, inputs.pos.shape[1] + request.cosine))
    periodic = (request.axes >> np.arange(3) & 1 if inputs.pbc is None else inputs.pbc)[..., None] != 0
    cells = np.where(periodic, inputs.cell, 0).astype(np.float64)
    products = cells @ cells.transpose(0, 2, 1) + np.eye(3) * ~periodic
    if (
        not np.isfinite(cells).all()
        or (np.linalg.det(products) <= FLATNESS**2 * products.diagonal(0, 1, 2).prod(1)).any()
    ):
        raise ValueError(Failure.FLAT_CELL.value)
    return cells


def _row(request: Request, pos: Array, members: Array, point: Array, own: int, cell: Array) -> Array:
    """One target's sources and their shifts. Images are taken from ever farther, until no nearer one can be left."""
    differences, dual = pos[members] - point, np.linalg.pinv(cell) * cell.any(1)
    reach = np.sqrt(request.bound) if request.kind == "within" else np.abs(cell).max()
    while True:
        extents = np.ceil(reach * np.linalg.norm(dual, axis=0) - 0.499).astype(int)
        images = np.indices(2 * extents + 1).reshape(3, -1).T - extents
        shifts = images - np.rint(differences @ dual).astype(int)[:, None]
        distances = _squares(differences[:, None] + (shifts[..., None] * cell).cumsum(-2)[..., -1, :]).ravel()
        found = np.column_stack([members.repeat(len(images)), shifts.reshape(-1, 3)])
        kept = np.flatnonzero((distances < request.bound) & (found != [own, 0, 0, 0]).any(1))
        kept = kept[np.argsort(distances[kept], kind="stable")][: request.most]
        if request.kind == "within":
            return found[np.sort(kept)]
        if not (cell.any() and len(members)) or (distances[kept] < reach**2).sum() == request.most:
            return found[kept]
        reach *= 2


def _farthest(pos: Array, members: Array, start: int, count: int) -> list[int]:
    chosen, distances = [start], np.full(len(members), np.inf)
    while len(chosen) < count:
        distances = np.where(members == chosen[-1], -1, np.minimum(distances, _squares(pos[members] - pos[chosen[-1]])))
        chosen.append(members[distances.argmax()])
    return chosen[:count]
