"""The sets of sources that a model can name. It imports no torch."""

import math
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from prpd_batch.learn.kinds import SuperposedDesign


def set_terms(sources: int, design: SuperposedDesign) -> NDArray[np.float32]:
    """(sets, K + 5), the empty one first: each one's members, then its size as one-hot."""
    most = design.most_sources
    sizes = [n for n in range(most + 1) if math.comb(sources, n) <= design.most_sets]
    sets = [members for n in sizes for members in combinations(range(sources), n)]
    terms = np.zeros((len(sets), sources + most + 1), np.float32)
    for row, members in enumerate(sets):
        terms[row, [*members, sources + len(members)]] = 1
    return terms
