"""Families of like patterns, from their embeddings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.float32]  # (n, features)

# A recording fits a family up to this many times as far out as the family's own members lie.
_REACH = 1.25
_POINTS_AT_ONCE, _ROWS_AT_ONCE = 4096, 128
_SAME = 1e-4  # rounding must not part equal points


@dataclass(frozen=True)
class Space:
    """k families, found among a sample of m recordings. Positions are standardised embeddings."""

    mean: NDArray[np.float32]
    scale: NDArray[np.float32]
    sample: Points  # (m, features)
    family: NDArray[np.int16]  # (m,): from 0, the largest first
    medoids: NDArray[np.intp]  # (k,): positions in the sample
    reach: NDArray[np.float32]  # (k,): from the medoid

    @classmethod
    def of(cls, embeddings: Points, count: int) -> "Space":
        """Ward's clustering into at most `count` families."""
        from scipy.cluster.hierarchy import fcluster, ward

        mean, scale = embeddings.mean(axis=0), embeddings.std(axis=0)
        # A feature that hardly varies in the sample must not make every later recording new.
        scale = np.maximum(scale, 0.01 * scale.mean()) if scale.any() else np.ones_like(scale)
        sample = (embeddings - mean) / scale
        cluster = np.ones(1, int)
        if len(sample) > 1:
            cluster = fcluster(ward(_between_all(sample)), count, "maxclust")
        _, cluster, sizes = np.unique(cluster, return_inverse=True, return_counts=True)
        family = (-sizes).argsort(kind="stable").argsort()[cluster].astype(np.int16)
        medoids, radii = [], []
        for number in range(len(sizes)):
            members = np.flatnonzero(family == number)
            apart = _distances(sample[members], sample[members])
            centre = apart.sum(axis=1).argmin()
            medoids.append(members[centre])
            radii.append(apart[centre].max())
        reach = _REACH * np.maximum(radii, np.median(radii), dtype=np.float32)
        return cls(mean, scale, sample, family, np.array(medoids), reach)

    def place(self, embeddings: Points) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
        """Each one's family, or -1 if it fits none, and its distance from that family's medoid."""
        points = (embeddings - self.mean) / self.scale
        parts = np.array_split(points, len(points) // _POINTS_AT_ONCE + 1)
        nearest = np.concatenate([_distances(part, self.sample).argmin(axis=1) for part in parts])
        family = self.family[nearest]
        distance = np.linalg.norm(points - self.sample[self.medoids[family]], axis=1)
        return np.where(distance <= self.reach[family], family, -1), distance


def _distances[T: np.floating](points: NDArray[T], others: NDArray[T]) -> NDArray[T]:
    squares: NDArray[T] = (points**2).sum(axis=1)[:, None] + (others**2).sum(axis=1)
    squares -= 2 * points @ others.T
    np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
    return squares


def _between_all(points: Points) -> NDArray[np.float64]:
    """SciPy's `pdist`, several times as fast."""
    wide, rows = points.astype(np.float64), []
    for first in range(0, len(wide), _ROWS_AT_ONCE):
        apart = _distances(wide[first : first + _ROWS_AT_ONCE], wide[first:])
        apart[apart < _SAME] = 0
        rows += [row[at + 1 :] for at, row in enumerate(apart)]
    return np.concatenate(rows)
