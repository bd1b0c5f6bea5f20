"""What is known of one model's accuracy on a store's recordings."""

from dataclasses import dataclass

from prpd_batch.pd.metrics import Calibration, Metrics, Share

# The labelled recordings that a model was not fitted on, the most telling first.
SUBSETS = {
    "test": "never seen in training",
    "validation": "from groups used to stop training and to calibrate, so optimistic",
    "fitted_group": "not fitted on, but from a group that was, so optimistic",
}


@dataclass(frozen=True)
class ScaleScores:
    """Exact sets among the patterns at one charge scale, each judged alone."""

    charge_scale: float
    unit: str
    single: Share
    mixtures: Share


@dataclass(frozen=True)
class Subset:
    """A healthy recording is right only if its status is no_pd or interference."""

    recordings: int
    groups: int
    origin: str  # measured, simulated, or both
    metrics: Metrics
    defects_called_no_pd: Share  # or interference, which is healthy too
    calibration: Calibration
    by_scale: list[ScaleScores]


@dataclass(frozen=True)
class Coverage:
    """Counts of recordings, which need no labels."""

    recordings: int
    labelled: int  # with a label of their own
    scored: int
    by_status: dict[str, int]
    origin: str


@dataclass(frozen=True)
class Accuracy:
    model: str
    fitted_on: str  # measured or simulated
    coverage: Coverage
    subsets: dict[str, Subset]  # those of SUBSETS that hold a scored recording
