"""The dense linear algebra that several methods share."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from daskfacesr.imaging.arrays import Array, Faces, split_rows

_ROUNDS = 4


class Components(NamedTuple):
    """`rows - mean = scores @ axes.T`, with orthonormal axes in order of falling energy."""

    mean: Array
    axes: Array
    scores: Array
    energy: Array

    def first(self, count: int) -> "Components":
        axes, scores = self.axes[:, :count], self.scores[:, :count]
        return Components(self.mean, axes, scores, self.energy[:count])


class Ridge(NamedTuple):
    """A regression of large faces on their components, which predicts `design @ basis`."""

    design: Array
    """A row for each bank face: its scores, and a one."""
    basis: Array
    """The slopes and then the intercept, as float32 faces."""
    inflation: Array
    """How many times larger each bank face's residue would be in a fit without it."""


def flat(faces: Array, dtype: type = np.float64) -> Array:
    return faces.reshape(len(faces), prod(faces.shape[1:])).astype(dtype)


def find_components(rows: Array) -> Components:
    """Return every component with real energy; a bank of identical faces has none."""
    mean = rows.mean(axis=0)
    centred = rows - mean
    wide = centred.shape[1] > len(centred)
    energy, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    kept = np.flatnonzero(energy > 1e-10 * energy[-1] + 1e-6)[::-1]
    energy, vectors = energy[kept], vectors[:, kept]
    axes = centred.T @ (vectors / np.sqrt(energy)) if wide else vectors
    return Components(mean, axes, centred @ axes, energy)


def leading_components(rows: Array, count: int) -> Components:
    """Return `find_components(rows).first(count)`, in time linear in the size of `rows`."""
    width = 3 * count + 8
    if 4 * width >= min(rows.shape):
        return find_components(rows.astype(np.float64)).first(count)
    mean = rows.mean(axis=0, dtype=np.float64)
    centred = np.subtract(rows, mean, dtype=np.float32)
    # Subspace iteration. The spare directions make the wanted ones converge in a few rounds.
    span = np.random.default_rng(0).standard_normal((len(mean), width), np.float32)
    for _ in range(_ROUNDS):
        span = np.linalg.qr(centred.T @ (centred @ span))[0]
    within = find_components((centred @ span).astype(np.float64)).first(count)
    return within._replace(mean=mean, axes=span @ within.axes)


def fit_ridge(parts: Components, large: Faces, penalty: float) -> Ridge:
    design = np.column_stack([parts.scores, np.ones(len(large))])
    solver = design / np.append(parts.energy + penalty, len(large))
    weights, pixels = solver.T.astype(np.float32), large.reshape(len(large), -1)
    # `weights @ pixels`, in blocks, so that the bank is never copied as floats.
    basis = np.zeros((len(weights), pixels.shape[1]), np.float32)
    for rows, columns in product(*map(split_rows, pixels.shape, (256, 1024))):
        basis[:, columns] += weights[:, rows] @ pixels[rows, columns].astype(np.float32)
    # Exact for any linear smoother, so leaving each face out takes no refits.
    inflation = 1 / np.maximum(1 - np.vecdot(design, solver), 1e-9)
    return Ridge(design, basis.reshape(-1, *large.shape[1:]), inflation)


def squared_distances(queries: Array, bank: Array) -> Array:
    """Return (queries, bank rows). It is exact for 8-bit pixels in float64, so ties are stable."""
    distances = queries @ (-2 * bank.T)
    distances += np.vecdot(bank, bank)
    distances += np.vecdot(queries, queries)[:, None]
    return np.maximum(distances, 0, out=distances)


def nearest(distances: Array, count: int) -> Array:
    """Return a mask of each row's `count` smallest distances, and any that tie with the last."""
    last = min(count, distances.shape[1]) - 1
    return distances <= np.partition(distances, last, axis=1)[:, last, None]
