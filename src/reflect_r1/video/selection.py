"""Choosing a few frames out of many."""

import numpy as np

# Below this, what a frame would add is rounding error.
_MIN_GAIN = 1e-6


def spread_evenly(total: int, count: int) -> list[int]:
    """Those of `range(total)` nearest to the middles of `count` equal parts. They repeat only if they are too few."""
    return [min(total - 1, ((2 * part + 1) * total + count - 1) // (2 * count)) for part in range(count)]


def cosines_between(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    # Not by BLAS, whose threads go on spinning afterwards, and take the cores from the embedder's.
    return np.einsum("...i,...i->...", vectors, others)


def scale_relevance(cosines: np.ndarray) -> np.ndarray:
    """Scale to 0..1. Frames that all match equally, as in a still video, are all fully relevant."""
    spread = np.ptp(cosines)
    return (cosines - cosines.min()) / spread if spread > _MIN_GAIN else np.ones_like(cosines)


def select_diverse(relevance: np.ndarray, vectors: np.ndarray, count: int) -> list[int]:
    """Greedy MAP inference for a determinantal point process (Chen, Zhang and Zhou, 2018).

    The kernel is `diag(r) S diag(r)`, where `S` holds the cosines between frames. Only chosen rows are computed.

    Args:
        relevance: `(frames,)`, in time order.
        vectors: `(frames, width)`, of unit length.
        count: How many to choose, at most `frames`.

    Returns:
        Distinct indices, in the order chosen.
    """
    relevance = relevance.astype(np.float64)
    gains = relevance**2 * cosines_between(vectors, vectors)
    cholesky = np.zeros((count, len(relevance)))
    chosen: list[int] = []
    while len(chosen) < count and gains.max() > _MIN_GAIN:
        best = int(gains.argmax())
        kernel = relevance * relevance[best] * cosines_between(vectors, vectors[best])
        row = (kernel - (cholesky[:, best, None] * cholesky).sum(axis=0)) / np.sqrt(gains[best])
        cholesky[len(chosen)] = row
        gains -= np.square(row)
        gains[best] = -np.inf
        chosen.append(best)

    # The kernel is singular from here on. Time is the only variety left, so favour frames far from those chosen.
    places = np.arange(len(relevance))
    while len(chosen) < count:
        distance = np.abs(places[:, None] - np.array(chosen)).min(axis=1)
        chosen.append(int((distance * (relevance + _MIN_GAIN)).argmax()))
    return chosen
