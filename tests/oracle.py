"""The papers' equations as printed, one face and one patch at a time."""

from itertools import product

import numpy as np
from PIL import Image


def sum_to_one_weights(x, examples, regulariser):
    """Ma et al., eq. 4 and 14."""
    differences = (x - examples).reshape(len(examples), -1)
    z = differences @ differences.T + regulariser * np.eye(len(examples))
    weights = np.linalg.solve(z, np.ones(len(examples)))
    return weights / weights.sum()


def lcr_weights(x, examples, tau=0.04):
    differences = (examples - x).reshape(len(examples), -1)
    gram = differences @ differences.T
    system = gram + tau * np.diag(gram.diagonal()) + 1e-6 * gram.trace() * np.eye(len(gram))
    weights = np.linalg.solve(system, np.ones(len(gram)))
    return weights / weights.sum()


def patch_by_patch(face, small, large, weigh):
    q = large.shape[1] // small.shape[1]
    total, count = np.zeros(large.shape[1:]), np.zeros(large.shape[1:])
    tops, lefts = (sorted({*range(0, side - 2, 2), side - 3}) for side in face.shape)
    for i in tops:
        for j in lefts:
            weights = weigh(face[i : i + 3, j : j + 3], small[:, i : i + 3, j : j + 3])
            rows, columns = slice(q * i, q * i + 3 * q), slice(q * j, q * j + 3 * q)
            total[rows, columns] += np.tensordot(weights, large[:, rows, columns], 1)
            count[rows, columns] += 1
    return total / count


def eight_bits(image):
    return np.floor(image + 0.5).clip(0, 255).astype(np.uint8)


def literal_lcr(face, small, large):
    return eight_bits(patch_by_patch(face.astype(float), small.astype(float), large, lcr_weights))


class LiteralResidue:
    def __init__(self, small, large, rows, columns, a=1e6, b=100):
        self.small, self.large, self.a, self.b = small.astype(float), large.astype(float), a, b
        self.reduce = lambda image: rows @ image @ columns.T
        others = ~np.eye(len(small), dtype=bool)
        estimates = np.stack(
            [self.step_one(face, keep) for face, keep in zip(self.small, others, strict=True)]
        )
        self.low = self.small - self.reduce(estimates)  # eq. 11
        self.high = self.large - estimates  # eq. 12

    def step_one(self, face, keep=slice(None)):
        weights = sum_to_one_weights(face, self.small[keep], self.a)
        return np.tensordot(weights, self.large[keep], 1)  # eq. 5

    def __call__(self, face):
        first = self.step_one(face)
        residue = patch_by_patch(
            face - self.reduce(first),  # eq. 10
            self.low,
            self.high,
            lambda x, examples: sum_to_one_weights(x, examples, self.b),
        )
        return eight_bits(first + residue)  # eq. 16


def stretched(matrix, rows, columns):
    """Bicubic interpolation of a matrix as if it were a picture, with its edges repeated."""
    height, width = matrix.shape
    padded = Image.fromarray(np.pad(matrix, 2, "edge").astype(np.float32))
    box = (2, 2, width + 2, height + 2)
    return np.asarray(padded.resize((columns, rows), Image.Resampling.BICUBIC, box), float)


def literal_svd(face, small, large, ridge=0.001):
    """Jian and Lam, for faces at least as high as wide."""

    def svd(image):
        u, w, v_transposed = np.linalg.svd(image.astype(float), full_matrices=False)
        return u, w, v_transposed.T

    def mapping(target, vectors):
        vectors = stretched(vectors, *target.shape)
        gram = vectors.T @ vectors
        return np.linalg.inv(gram + ridge * np.eye(len(gram))) @ vectors.T @ target  # eq. 13

    alpha = large.shape[1] // small.shape[1]
    reference = ((small - face.astype(float)) ** 2).sum(axis=(1, 2)).argmin()
    (u1, w1, v1), (u2, _, v2) = svd(large[reference]), svd(small[reference])  # eq. 10
    u, w, v = svd(face)
    # The paper leaves the sign of each pair of vectors open: turn it towards the reference's.
    signs = np.sign((u * u2).sum(axis=0) + (v * v2).sum(axis=0))
    w_hat = np.diag(np.pad(alpha * w, (0, len(w1) - len(w))))  # eq. 9
    u_hat = stretched(u * signs, *u1.shape) @ mapping(u1, u2)  # eq. 14
    v_hat = stretched(v * signs, *v1.shape) @ mapping(v1, v2)
    return eight_bits(u_hat @ w_hat @ v_hat.T)  # eq. 15


def literal_tlcr(face, bank, detail, neighbors, tau=0.04, position=10):
    """TLcR at scale 4 on bicubic enlargements: whole patches, and a K x K system for each."""
    total, count = np.zeros((2, *face.shape))
    height, width = face.shape
    for top, left in product(*([*range(0, side - 12, 8), side - 12] for side in face.shape)):
        own = np.s_[top : top + 12, left : left + 12]
        x, features, targets = np.append(face[own] - face[own].mean(), [0, 0]), [], []
        for down, across in product(range(-4, 5, 2), repeat=2):
            if 0 <= top + down <= height - 12 and 0 <= left + across <= width - 12:
                for image, high in zip(bank, detail, strict=True):
                    at = np.s_[top + down : top + down + 12, left + across : left + across + 12]
                    offset = position * abs(down), position * abs(across)
                    features.append(np.append(image[at] - image[at].mean(), offset))
                    targets.append(high[at])
        z = np.array(features) - x
        near = (z**2).sum(axis=1).argsort()[:neighbors]
        gram = z[near] @ z[near].T
        gram += np.diag(tau * gram.diagonal() + 1e-6 * gram.trace())
        weights = np.linalg.solve(gram, np.ones(neighbors))
        total[own] += np.tensordot(weights / weights.sum(), np.array(targets)[near], 1)
        count[own] += 1
    return eight_bits(face + total / count)
